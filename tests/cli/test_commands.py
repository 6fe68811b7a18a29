import json
import os
import re
import subprocess
import sys
from dataclasses import fields
from inspect import signature
from pathlib import Path

import pytest
import torch
from tiny_models import TINY, story

import gatewright as gw
from gatewright.cells import BUILT_IN
from gatewright.cli import progress
from gatewright.cli.app import run
from gatewright.cli.generate import generate
from gatewright.decoding import GenerationSettings
from gatewright.training.events import Stepped
from gatewright.training.settings import LanguageSettings

CLOSED = "Stopped: the program that reads the output has closed it."
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in (TINY | {"steps": 20}).items()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("commands")
    (home / "text.txt").write_text(story())
    assert run(["train", str(home / "text.txt"), "-o", str(home / "model"), "-q", *FLAGS]) == 0
    return home


@pytest.fixture
def command(home, monkeypatch, capsys):
    monkeypatch.chdir(home)
    return lambda *arguments: (run(list(map(str, arguments))), *capsys.readouterr())


def test_a_command_ends_in_silence_after_the_native_extras_were_loaded():
    code = "import onnx, triton; from gatewright.cli import main; main()"
    ended = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_train_prints_progress_apart_from_its_result(command, tmp_path):
    status, out, err = command("train", "text.txt", "-o", tmp_path, *FLAGS, "--no-shuffle", "--json")
    assert status == 0 and json.loads(out)["best"]["step"] == 20
    assert "validation loss" in err and "\x1b" not in err
    assert json.loads((tmp_path / "settings.json").read_text())["shuffle"] is False


def test_a_terminal_gets_a_bar_and_samples_as_plain_text(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_BAR_SECONDS", 0)
    flags = ["--sample-length", 2, "--sample-prompt", "[/bold]\x1b]0;"]
    status, _, err = command("train", "text.txt", "-o", tmp_path, *FLAGS, *flags)
    assert status == 0 and "tokens/s" in err and "[/bold]\\x1b]0;" in err


def test_ctrl_c_says_how_to_go_on(command, tmp_path, monkeypatch):
    def press(self, event: Stepped):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(progress.Display, "_step", press)
        status, _, err = command("train", "text.txt", "-o", tmp_path, *FLAGS)
    assert status == 130 and "--resume" in err
    status, _, err = command("train", "text.txt", "-o", tmp_path, *FLAGS, "--resume")
    assert status == 0 and "Resuming after step 1." in err


def test_generate_and_evaluate_equal_their_python_twins(command):
    model = gw.load("model")
    flags = ["--prompt", "the [b]", "--length", 30, "--seed", 4, "--top-k", 5]
    assert (
        command("generate", "model", *flags)[1]
        == model.generate("the [b]", length=30, seed=4, top_k=5) + "\n"
    )
    samples = json.loads(
        command("generate", "model", "--length", 5, "--beam", 3, "--samples", 2, "--json")[1]
    )
    assert [sample["text"] for sample in samples] == model.generate(length=5, beam=3, samples=2)
    figures = json.loads(command("evaluate", "model", "text.txt", "--json")[1])
    assert list(figures) == ["tokens", "loss", "perplexity", "bits_per_byte", "unknown_rate"]
    assert figures == model.evaluate("text.txt").figures()
    assert "Perplexity with cache" in command("evaluate", "model", "text.txt", "--cache", 50)[1]
    scores = map(json.loads, command("evaluate", "model", "text.txt", "--per-token")[1].splitlines())
    assert "".join(score["token"] for score in scores) == story()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing.txt -o new", "missing.txt"),
        ("train text.txt -o new --valid a.txt --valid b.txt", "a.txt"),
        ("train text.txt -o model", "--overwrite"),
        ("train text.txt -o text.txt", "another folder"),
        ("train text.txt -o new --hidden wide", "--hidden"),
        ("train text.txt -o new --preset tiny", "ptb-small"),
        ("train text.txt -o new --settings text.txt", "TOML"),
        ("train text.txt", "--out"),
        ("generate text.txt", "not a folder"),
        ("generate model --prompt the --temperature -1", "--temperature"),
        ("evaluate model missing.txt", "missing.txt"),
        ("sing", "sing"),
    ],
)
def test_a_mistake_gets_one_line(command, arguments, message):
    status, out, err = command(*arguments.split())
    assert status != 0 and out == ""
    assert message in err and err.count("\n") == 1


def test_a_closed_pipe_gets_one_line_and_the_exit_adds_nothing(home):
    arguments = [sys.executable, "-m", "gatewright", "generate", home / "model", "--length", "20"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read().decode().splitlines() == [CLOSED]
    assert process.returncode == 1


def closed_pipe(buffering):
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w", buffering)


@pytest.mark.parametrize(
    ("line", "buffering"),
    [
        ("--help", 1),
        ("--version", 1),
        ("cells", 1),
        ("cells", -1),
        ("generate model --length 3", 1),
        ("evaluate model text.txt --per-token", -1),
        ("score text.txt text.txt --metric chrf", 1),
        ("translate {translator} text.txt --beam 1", 1),
        ("train text.txt -q -o {out} " + " ".join(FLAGS), 1),
        *(
            pytest.param(line, 1, marks=pytest.mark.slow)
            for line in [
                "check elman --hidden 8 --embedding 8",
                "export model -o {out}",
                "demo -o {out} --minutes 0.01",
                "train-translator text.txt text.txt -q -o {out} --steps 2 --hidden 16",
                "compare --task adding --cells elman,gru --seeds 2 --steps 2 --hidden 8 -q -o {out}",
                "reproduce --help",
            ]
        ),
    ],
)
def test_every_command_answers_a_closed_pipe_with_one_line(command, monkeypatch, tmp_path, line, buffering):
    translator = Path(__file__).parents[1] / "models" / "format-1-translator"
    arguments = [word.format(out=tmp_path, translator=translator) for word in line.split()]
    with closed_pipe(buffering) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", sys.stderr)  # Typer replaces it
        status, _, err = command(*arguments)
    assert status == 1 and err.splitlines()[-1] == CLOSED and "Error" not in err
    assert "{out}" not in line or any(tmp_path.iterdir())


def test_a_closed_log_does_not_cost_the_run(command, monkeypatch, tmp_path):
    with closed_pipe(1) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", pipe)
        status, out, _ = command("train", "text.txt", "-o", tmp_path, *FLAGS)
    assert status == 0 and out.startswith("Saved")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_gets_one_line(command, monkeypatch):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        status, _, err = command("cells")
    assert (status, err) == (1, "Error: Cannot write: No space left on device.\n")


def test_torch_running_out_of_memory_gets_one_line(command, monkeypatch):
    monkeypatch.setattr(
        gw.LanguageModel, "evaluate", lambda *given, **options: torch.empty(2**60, dtype=torch.int8)
    )
    status, _, err = command("evaluate", "model", "text.txt")
    assert status == 1 and err.startswith("Error: Out of memory")


def test_cells_lists_every_cell_and_the_retraction(command):
    assert json.loads(command("cells", "--json")[1]).keys() == BUILT_IN.keys()
    assert re.search(r"^elstm .*retracted", command("cells")[1], re.MULTILINE)


def test_the_demo_trains_and_says_what_to_type_next(command, tmp_path):
    status, out, err = command("demo", "-o", tmp_path, "--minutes", 0.01)
    assert status == 0 and "validation loss" in err
    assert out.startswith("\nThe ") and f"gatewright generate {tmp_path}" in out


def test_every_setting_has_a_flag_and_a_place_in_the_manual():
    docs = Path(__file__).parents[2] / "docs"
    assert {field.name for field in fields(GenerationSettings)} <= signature(generate).parameters.keys()
    for page, settings in [("training.md", LanguageSettings), ("generation.md", GenerationSettings)]:
        flags = {f"--{field.name.replace('_', '-')}" for field in fields(settings)} - {"--revisions"}
        assert flags <= set(re.findall(r"--[\w-]+", (docs / page).read_text(encoding="utf-8")))
