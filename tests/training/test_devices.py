"""Each check runs on a GPU where there is one, and everywhere on a pretend device."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_models
import tiny_translators
import torch
from tiny_models import stop_at, story

import gatewright as gw
from gatewright.cli.app import run
from gatewright.devices import choose_device, device_of
from gatewright.training.events import Stepped

SHORT = {"steps": 8, "dropout": 0.0, "average": 0.8, "optimizer": "sgd", "lr": 0.5}
SAMPLED = {"tokens": "whitespace", "softmax_samples": 3, "softmax_head": 2, "lines": True, "sample_length": 3}
NOISY = {
    "steps": 6,
    "dropout": 0.3,
    "weight_drop": 0.2,
    "zoneout": 0.1,
    "layers": 2,
    "sparse": True,
    "clip": 0.1,
}


def assert_close(first, second):
    weights = (gw.load(folder).network.state_dict() for folder in (first, second))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-3)


def check_a_language_model(device, home):
    for place, settings in enumerate([SAMPLED | {"optimizer": "adam", "lr": 1e-3}, {"one_hot": True}]):
        folders = [home / f"{name}{place}" for name in ("cpu", "device", "moved")]
        tiny_models.train(folders[0], device="cpu", **SHORT | settings)
        model = tiny_models.train(folders[1], device=device, **SHORT | settings)
        assert device_of(model.network) == device
        with pytest.raises(KeyboardInterrupt):
            tiny_models.train(folders[2], device=device, callback=stop_at(3), **SHORT | settings)
        with pytest.raises(KeyboardInterrupt):
            gw.train([story()], folders[2], device="cpu", resume=True, callback=stop_at(5))
        gw.train([story()], folders[2], device=device, resume=True)
        assert_close(folders[0], folders[1])
        assert_close(folders[0], folders[2])
        here, there = gw.load(folders[1]), gw.load(folders[1], device=device)
        figures = [each.evaluate([story(3)], cache=20).figures() for each in (here, there)]
        assert figures[0] == pytest.approx(figures[1], rel=1e-3)
        assert there.generate("the", length=6, beam=2) == here.generate("the", length=6, beam=2)


def check_masks_and_resuming(device, home):
    tiny_models.train(home / "whole", device=device, **NOISY)
    with pytest.raises(KeyboardInterrupt):
        tiny_models.train(home / "parts", device=device, callback=stop_at(2), **NOISY)
    torch.rand(3, device=device)
    tiny_models.train(home / "parts", device=device, resume=True, **NOISY)
    assert_close(home / "whole", home / "parts")


def check_a_translator(device, home):
    settings = SHORT | {"steps": 3, "validations": 1, "valid_pairs": 2}
    here, there = (
        tiny_translators.train(home / name, device=where, **settings)
        for name, where in (("here", "cpu"), ("there", device))
    )
    assert_close(home / "here", home / "there")
    lines = ["The cat sees a cow.", "The owl"]
    found = [[best.score for (best,) in each.translations(lines, beam=2)] for each in (here, there)]
    assert found[0] == pytest.approx(found[1], abs=0.01)
    assert there.attention(lines[1]).weights.sum(1) == pytest.approx(1, abs=1e-4)


CHECKS = [check_a_language_model, check_masks_and_resuming, check_a_translator]


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::gatewright.errors.EagerWarning")
@pytest.mark.parametrize("check", CHECKS)
def test_a_gpu_gives_the_cpus_results(check, tmp_path):
    check(choose_device("cuda"), tmp_path)


@pytest.mark.gpu
def test_auto_trains_on_the_gpu_and_programs_still_get_a_model_on_the_cpu(tmp_path):
    model = tiny_models.train(tmp_path / "m")
    assert json.loads((tmp_path / "m" / "run.json").read_text())["device"].startswith("cuda")
    assert device_of(model.network).type == device_of(gw.load(tmp_path / "m").network).type == "cpu"
    pytest.importorskip("onnxruntime")
    assert gw.export(gw.load(tmp_path / "m", device="auto"), tmp_path / "onnx").difference < 1e-3


@pytest.mark.slow
def test_a_pretend_device_gives_the_cpus_results_with_two_waits_a_step(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(tiny_models.__file__).parent)}
    subprocess.run([sys.executable, __file__, tmp_path], env=environment, check=True)


@pytest.mark.parametrize("command", ["train TEXT -o new", "evaluate MODEL TEXT", "generate MODEL"])
@pytest.mark.parametrize("name", ["cuda:99", "meta", "abacus"])
def test_a_device_that_cannot_be_used_gets_one_line(command, name, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("TEXT").write_text(story())
    model = str(Path(tiny_models.__file__).parent / "models" / "format-1")
    assert run([*(model if word == "MODEL" else word for word in command.split()), "--device", name]) == 1
    assert capsys.readouterr().err.startswith(f"Error: The device {name!r} cannot be used")
    assert not Path("new").exists()


def count_waits(pretend, home):
    def note(event):
        if isinstance(event, Stepped):
            counts.append(pretend.waits)

    for train, settings in [(tiny_models.train, SAMPLED), (tiny_translators.train, {"valid_pairs": 1})]:
        counts = []
        train(home, device=pretend.DEVICE, steps=3, validations=1, overwrite=True, callback=note, **settings)
        assert counts[2] - counts[1] == 2, counts  # the loss and the gradient's norm


if __name__ == "__main__":
    import pretend_device

    for each in CHECKS:
        each(pretend_device.DEVICE, Path(sys.argv[1]))
    count_waits(pretend_device, Path(sys.argv[1]) / "counted")
