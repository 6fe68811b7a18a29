import importlib.util
import json
import shutil
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from tiny_models import CELL_FILE, assert_same_weights, stop_at, story, train

import gatewright as gw
from gatewright.models.network import Architecture

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FORMAT_1, tmp_path / "copy"))


def edit(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.write_text(json.dumps(values))


def test_a_moved_model_works_without_its_corpus(tmp_path):
    (tmp_path / "text.txt").write_text(story())
    model = train(tmp_path / "here", tmp_path / "text.txt", tokens="bpe")
    (tmp_path / "text.txt").unlink()
    moved = gw.load((tmp_path / "here").rename(tmp_path / "there"))
    assert moved.generate("the", length=9, seed=1) == model.generate("the", length=9, seed=1)
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in (tmp_path / "there").iterdir())


def test_every_setting_of_the_network_and_the_cell_is_spelled_out(tmp_path):
    train(tmp_path, steps=1)
    description = json.loads((tmp_path / "model.json").read_text())
    assert description["architecture"].keys() == {field.name for field in fields(Architecture)}
    assert description["cell"]["options"] == {"forget_bias": None, "proj_size": 0}


def test_a_model_and_a_checkpoint_of_format_1_still_open(folder):
    recorded = json.loads((folder / "run.json").read_text())["best"]["validation"]["loss"]
    text, valid = ["the cat sees a dog\n" * 20], ["a dog sees the cat\n" * 2]
    assert gw.load(folder).evaluate(valid).loss == pytest.approx(recorded, rel=1e-5)
    assert gw.train(text, folder, valid=valid, resume=True).evaluate(valid).loss < recorded


def test_json_laid_out_afresh_still_loads(folder):
    for name in ("model.json", "tokenizer.json"):
        text = json.dumps(json.loads((folder / name).read_text()), indent=4, sort_keys=True)
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert gw.load(folder).score("the") == gw.load(FORMAT_1).score("the")


@pytest.mark.parametrize("name", ["model.json", "tokenizer.json", "weights.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "empty", "gone", "flipped"])
def test_a_damaged_file_is_named(folder, name, damage):
    whole = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage != "gone":
        flipped = whole[:-3] + bytes([whole[-3] ^ 0x80]) + whole[-2:]
        (folder / name).write_bytes(
            {"cut": whole[: len(whole) // 2], "empty": b"", "flipped": flipped}[damage]
        )
    with pytest.raises(gw.InputError, match=name):
        gw.load(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.json", lambda values: values.update(gatewright_format=2), "format 2.*Upgrade"),
        ("model.json", lambda values: values["architecture"].update(lines=True), "original"),
        ("model.json", lambda values: values.pop("cell"), "damaged"),
        ("tokenizer.json", lambda values: values["pieces"].reverse(), "original"),
    ],
)
def test_an_edited_or_newer_model_is_refused(folder, name, change, message):
    edit(folder / name, change)
    with pytest.raises(gw.InputError, match=message):
        gw.load(folder)


def test_a_users_cell_is_kept_and_runs_only_when_trusted(tmp_path):
    (tmp_path / "mine.py").write_text(CELL_FILE)
    out, cell = tmp_path / "m", f"{tmp_path}/mine.py:Mine(gain=0.5)"
    with pytest.raises(KeyboardInterrupt):
        train(out, cell=cell, callback=stop_at(3))
    with pytest.raises(gw.InputError, match="--trust-code"):
        train(out, resume=True)
    model = train(out, cell=cell, resume=True)
    (tmp_path / "mine.py").unlink()
    with pytest.raises(gw.InputError, match="--trust-code"):
        gw.load(out)
    with pytest.raises(gw.InputError, match="same Mine"):
        gw.load(out, cell="elman")
    assert gw.load(out, cell=model.cell.cell).score("the cat") == model.score("the cat")
    assert not (out / "cell_source.ran").exists()
    assert gw.load(out, trust_code=True).score("the cat") == model.score("the cat")
    gw.train([story()], tmp_path / "again", settings=out / "settings.json", trust_code=True)
    assert_same_weights(out, tmp_path / "again")


def test_a_class_from_a_script_is_kept_without_the_rest_of_the_script(tmp_path, monkeypatch):
    script = CELL_FILE.replace("gain=1.0", "gain=GAIN").replace(
        "class Mine", "GAIN = 0.5\nKEY = 'private'\nclass Mine"
    )
    (tmp_path / "script.py").write_text(script)
    spec = importlib.util.spec_from_file_location("script", tmp_path / "script.py")
    monkeypatch.setitem(sys.modules, "script", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    model = train(tmp_path / "m", cell=module.Mine, steps=2)
    assert "private" not in (tmp_path / "m" / "cell_source.py").read_text()
    assert gw.load(tmp_path / "m", trust_code=True).score("the") == model.score("the")
    assert not (tmp_path / "m" / "cell_source.ran").exists()
