import errno
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny_models import assert_same_weights, contents, stop_at, train

import gatewright as gw
from gatewright.training.events import Started


def test_a_model_is_replaced_only_when_asked_and_other_files_stay(tmp_path):
    train(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(gw.InputError, match="--overwrite"):
        train(tmp_path)
    train(tmp_path, resume=True)
    with pytest.raises(KeyboardInterrupt, match="unchanged"):
        train(tmp_path, overwrite=True, callback=stop_at(2))
    assert contents(tmp_path) == before
    train(tmp_path, overwrite=True, tokens="whitespace")
    assert gw.load(tmp_path).tokenizer.kind == "whitespace"
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["thesis.txt", "settings.json", "model.json"])
def test_a_folder_of_other_files_is_left_alone_even_with_overwrite(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(gw.InputError, match="other files"):
        train(tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


def test_a_second_run_into_one_folder_is_refused(tmp_path):
    def intrude(event):
        if isinstance(event, Started):
            with pytest.raises(gw.InputError, match="Another run"):
                train(tmp_path / "m", overwrite=True)
            refused.append(True)

    refused = []
    train(tmp_path / "m", callback=intrude)
    assert refused and gw.load(tmp_path / "m")


class Killed(BaseException):
    pass


def test_a_kill_before_any_write_leaves_a_model_or_a_clean_start(tmp_path, monkeypatch):
    short, replace = {"steps": 4, "dropout": 0.2}, Path.replace
    monkeypatch.setattr(os, "fsync", lambda file: None)
    train(tmp_path / "whole", **short)

    def replace_or_die(path, target):
        if next(writes) == fatal:
            raise Killed
        return replace(path, target)

    for fatal in itertools.count():
        folder, writes = tmp_path / str(fatal), itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_or_die)
            try:
                train(folder, **short)
                break
            except Killed:
                folder.mkdir(exist_ok=True)
                (folder / ".partial").write_text("cut sh")
        has_model = (folder / "weights.safetensors").exists()
        assert not has_model or gw.load(folder)
        train(folder, resume=has_model, **short)
        assert_same_weights(tmp_path / "whole", folder)
        assert not list(folder.glob(".partial*"))
    assert fatal > 10


@pytest.mark.parametrize("how", ["resume", "overwrite"])
def test_a_disk_that_fills_at_any_write_gets_one_line_and_loses_no_model(tmp_path, monkeypatch, how):
    def fill(file):
        if next(writes) >= room:
            raise OSError(errno.ENOSPC, "No space left on device")

    short = {"steps": 2, "validations": 1}
    monkeypatch.setattr(os, "fsync", lambda file: None)
    train(tmp_path / "whole", **short)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "before", callback=stop_at(1), **short, seed=int(how == "overwrite"))
    for room in itertools.count():
        folder, writes = shutil.copytree(tmp_path / "before", tmp_path / str(room)), itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fill)
            try:
                train(folder, **short, **{how: True})
                break
            except gw.GatewrightError as error:
                message = str(error)
        assert "No space left" in message and not list(folder.glob(".partial*"))
        if "unchanged" in message or room == 0:
            assert contents(folder) == contents(tmp_path / "before")
        if "--resume" in message:
            train(folder, resume=True, **short)
            assert_same_weights(tmp_path / "whole", folder)
    assert room > 5


def test_ctrl_c_after_overwrite_gives_a_command_that_works(tmp_path):
    train(tmp_path, steps=1)
    with pytest.raises(KeyboardInterrupt, match="--resume in place of --overwrite"):
        train(tmp_path, overwrite=True, callback=stop_at(12))
    train(tmp_path, resume=True)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_fifty_kills_at_random_moments_change_no_weight(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "random_kills", tmp_path], cwd=Path(__file__).parents[1], check=True
    )
