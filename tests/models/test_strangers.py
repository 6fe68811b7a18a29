"""Folders that someone has edited, or has made on purpose with checksums that hold."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import CELL_FILE, stop_at, story, train

import gatewright as gw
from gatewright.cells import BUILT_IN, cell_options, resolve
from gatewright.models import size
from gatewright.models.cell_record import CellRecord
from gatewright.models.loading import SavedModel
from gatewright.models.network import Architecture, LanguageNetwork
from gatewright.models.tensor_file import read_tensors, tensor_bytes

LANGUAGE, TRANSLATOR = (Path(__file__).with_name(name) for name in ("format-1", "format-1-translator"))
ODD = st.sampled_from(
    [0, -1, 1, 3, 64, 2**15, 10**6, 10**12, 10**400, 1e308, 0.5, True, None, "../x", [], {}]
)


def forge(folder, saved, weights=None, **changes):
    blueprint = replace(saved.blueprint, **changes)
    weights = tensor_bytes(weights or saved.weights, blueprint)
    for name, contents in (blueprint.files() | {"weights.safetensors": weights}).items():
        (folder / name).write_bytes(contents)
    return folder


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(LANGUAGE, tmp_path / "copy"))


@settings(max_examples=150)
@given(st.data())
def test_any_architecture_or_option_loads_or_is_refused_in_a_line(data):
    saved = SavedModel.read(data.draw(st.sampled_from([LANGUAGE, TRANSLATOR])))
    if data.draw(st.booleans()):
        name = data.draw(st.sampled_from([*saved.blueprint.architecture, "new"]))
        change = {"architecture": saved.blueprint.architecture | {name: data.draw(ODD)}}
    else:
        name, option = data.draw(
            st.sampled_from([(n, o) for n in BUILT_IN for o in cell_options(BUILT_IN[n])])
        )
        change = {"cell": CellRecord(name=name, built_in=True, options={option: data.draw(ODD)})}
    try:
        network = replace(saved, blueprint=replace(saved.blueprint, **change)).build(None, False).network
    except gw.InputError as error:
        assert "\n" not in str(error)
    else:
        torch.testing.assert_close(dict(network.state_dict()), saved.weights)


@pytest.mark.parametrize(
    "change",
    [
        {"architecture": {"hidden": 2**15, "layers": 64}},
        {"architecture": {"vocabulary": 10**6}},
        {"cell": CellRecord(name="mogrifier", built_in=True, options={"rounds": 10**9})},
        {"cell": CellRecord(name="hyper", built_in=True, options={"hyper_size": 10**9})},
    ],
)
def test_declared_sizes_are_not_allocated(tmp_path, change):
    saved = SavedModel.read(LANGUAGE)
    architecture = saved.blueprint.architecture | change.get("architecture", {})
    with pytest.raises(gw.InputError, match=r"do not fit|damaged|cannot take"):
        gw.load(forge(tmp_path, saved, **change | {"architecture": architecture}))


@pytest.mark.parametrize("hidden", [4, 48])
@pytest.mark.parametrize("name", BUILT_IN)
def test_an_honest_model_of_every_cell_is_within_the_allowance(name, hidden):
    saved = SavedModel.read(LANGUAGE)
    architecture, cell = saved.blueprint.architecture | {"hidden": hidden, "embedding": 1}, resolve(name)
    weights = LanguageNetwork(Architecture(**architecture), cell).state_dict()
    blueprint = replace(saved.blueprint, architecture=architecture, cell=CellRecord.of(cell))
    torch.testing.assert_close(
        SavedModel(LANGUAGE, blueprint, weights).build(None, False).network.state_dict(), weights
    )


def test_a_model_beyond_the_memory_or_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(size, "MOST_WEIGHTS", 10)
    with pytest.raises(gw.InputError, match="over the limit of 10"):
        gw.load(LANGUAGE)
    monkeypatch.setattr(size, "memory_of", lambda device: 1000)
    with pytest.raises(gw.InputError, match="GB to load"):
        gw.load(LANGUAGE)


def test_a_tokenizer_that_outgrows_the_weights_is_refused(tmp_path):
    saved = SavedModel.read(LANGUAGE)
    tokenizer = json.loads(saved.blueprint.tokenizers[0])
    tokenizer["pieces"].append("\u00df")
    with pytest.raises(gw.InputError, match="damaged"):
        gw.load(forge(tmp_path, saved, tokenizers=(json.dumps(tokenizer),)))


@pytest.mark.parametrize("built_in", [True, False])
@pytest.mark.parametrize("name", ["{home}/mine.py:Mine", "../mine.py:Mine", "Mine", "os.system"])
def test_a_cells_name_is_never_a_path_to_run(tmp_path, folder, name, built_in):
    (tmp_path / "mine.py").write_text(CELL_FILE)
    cell = CellRecord(name=name.format(home=tmp_path), built_in=built_in, options={})
    forge(folder, SavedModel.read(LANGUAGE), cell=cell, cell_source=CELL_FILE.encode())
    with pytest.raises(gw.InputError):
        gw.load(folder)
    assert not list(tmp_path.rglob("*.ran"))


@pytest.mark.parametrize("name", ["mine.py", "mine.PY"])
def test_a_settings_file_runs_no_code_unasked(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text(CELL_FILE)
    Path("settings.json").write_text(json.dumps({"cell": f"{name}:Mine"}))
    with pytest.raises(gw.InputError, match="--trust-code"):
        train("m", settings="settings.json")
    assert not Path("mine.ran").exists()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["model.json", "tokenizer.json", "weights.safetensors"])
@pytest.mark.parametrize("trick", ["link", "loop", "pipe", "folder", "huge"])
def test_only_ordinary_files_inside_the_folder_are_read(folder, name, trick):
    path, outside = folder / name, (folder / name).rename(folder.parent / "outside")
    if trick in ("link", "loop"):
        path.symlink_to(outside if trick == "link" else path)
    elif trick == "huge":
        path.touch()
        os.truncate(path, 2**41)  # a hole, which takes no room
    else:
        (os.mkfifo if trick == "pipe" else os.mkdir)(path)
    try:
        with pytest.raises(gw.InputError, match="leads out" if trick == "link" else f"{name}|GB"):
            gw.load(folder)
    finally:
        shutil.rmtree(folder)


def test_weights_whose_type_was_edited_are_refused(folder):
    replace_bytes(folder / "weights.safetensors", b'"F32"', b'"I32"')
    with pytest.raises(gw.InputError, match="do not fit"):
        gw.load(folder)


def test_an_edit_to_a_checkpoints_notes_or_a_cells_source_is_noticed(tmp_path):
    (tmp_path / "mine.py").write_text(CELL_FILE)
    out, cell = tmp_path / "m", f"{tmp_path}/mine.py:Mine"
    with pytest.raises(KeyboardInterrupt):
        train(out, cell=cell, callback=stop_at(3))
    replace_bytes(out / "checkpoint.safetensors", rb"step\": 3", rb"step\": 4")
    with pytest.raises(gw.InputError, match=r"checkpoint\.safetensors is damaged"):
        train(out, cell=cell, resume=True)
    (out / "cell_source.py").write_bytes(CELL_FILE.replace("\n", "\r\n").encode())
    assert gw.load(out, trust_code=True)
    replace_bytes(out / "cell_source.py", b"tanh", b"relu")
    with pytest.raises(gw.InputError, match=r"cell_source\.py is damaged"):
        gw.load(out, trust_code=True)


def test_resuming_reads_no_file_that_a_checkpoint_names(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "m", callback=stop_at(3))
    path, blueprint = tmp_path / "m" / "checkpoint.safetensors", SavedModel.read(tmp_path / "m").blueprint
    tensors, notes = read_tensors(path, blueprint)
    (tmp_path / "mine.py").write_text(CELL_FILE)
    notes["settings"] |= {"vectors": str(tmp_path / "missing.npy"), "cell": f"{tmp_path}/mine.py:Mine"}
    path.write_bytes(tensor_bytes(tensors, blueprint, **notes))
    gw.train([story()], tmp_path / "m", resume=True)
    assert not (tmp_path / "mine.ran").exists()
