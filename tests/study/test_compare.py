import errno
import hashlib
import json
import multiprocessing
import os
import pickle
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import filelock
import pytest
import torch
from tiny_models import CELL_FILE, TINY, story

import gatewright as gw
from gatewright.cells import resolve
from gatewright.models.language import LanguageModel
from gatewright.study import Tensors, Variant, compare, read_results, runner
from gatewright.study.events import Planned, TrialEnded
from gatewright.study.problems.text import Continuations, TextProblem
from gatewright.study.report import render
from gatewright.study.trial import Trial, run_trial
from gatewright.text import Text
from gatewright.training.batches import Windows
from gatewright.training.events import Interrupted, Stepped

SMALL = TINY | {"cells": "lstm,gru", "steps": 12, "seeds": 2, "rates": [1e-5, 0.03]}


@pytest.fixture(autouse=True)
def without_the_report(monkeypatch):
    """Charts take longer than these trials do."""
    monkeypatch.setattr(runner, "render", lambda results: {})


def study(out, text=None, **changes):
    return compare([story()] if text is None else text, out, **SMALL | changes)


def figures(results):
    """All but the times."""
    return [
        replace(trial, seconds=0, curve=[replace(point, seconds=0) for point in trial.curve])
        for trial in results.outcomes
    ]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return out, study(out)


@pytest.fixture
def copy(finished, tmp_path):
    return Path(shutil.copytree(finished[0], tmp_path / "copy"))


def test_cells_get_equal_sizes_batches_and_searches_and_the_test_text_once(tmp_path, monkeypatch):
    batches, tests, events = [], [], []
    get, evaluate = Windows.__getitem__, LanguageModel.evaluate
    monkeypatch.setattr(Windows, "__getitem__", lambda *a: batches.append(get(*a)) or batches[-1])
    monkeypatch.setattr(LanguageModel, "evaluate", lambda *a: tests.append(a[1]) or evaluate(*a))
    seen = {}

    def watch(event):
        events.append(type(event))
        if isinstance(event, TrialEnded):
            seen[event.outcome.name] = torch.stack([inputs for inputs, *_ in batches]), len(tests)
        if isinstance(event, Planned | TrialEnded):
            batches.clear()
            tests.clear()

    lstm, gru = study(tmp_path, callback=watch).standings
    assert events.index(Planned) < events.index(Stepped)
    assert gru.arm.settings["hidden"] > lstm.arm.settings["hidden"] == 16
    assert gru.arm.parameters == pytest.approx(lstm.arm.parameters, rel=0.03)
    assert lstm.rate == gru.rate == 0.03
    for trial, examined in {"search1": 0, "search2": 0, "seed0": 1, "seed1": 1}.items():
        assert seen[f"cell1-{trial}"][0].equal(seen[f"cell2-{trial}"][0])
        assert seen[f"cell1-{trial}"][1] == seen[f"cell2-{trial}"][1] == examined
    assert not seen["cell1-seed0"][0].equal(seen["cell1-seed1"][0])
    assert not seen["cell1-seed0"][0].equal(seen["cell1-search1"][0])


def test_all_cells_try_a_further_rate_when_the_best_is_at_an_end(tmp_path):
    results = study(tmp_path, rates=[1e-4, 1e-3], widen=True, seeds=1)
    for arm, standing in enumerate(results.standings):
        assert [trial.rate for trial in results.trials(arm, "search")] == [1e-4, 1e-3, 1e-2]
        assert standing.rate == 1e-2
    assert read_results(tmp_path) == results
    assert "The highest rate tried was the best for lstm and gru" in render(results)["report.html"]


def test_matching_gives_no_tied_cell_a_projection_that_the_baseline_lacks(tmp_path):
    lstm, gru = study(tmp_path, tied=True, seeds=1, rates=[0.01]).plan.arms
    assert gru.settings["embedding"] == gru.settings["hidden"] > lstm.settings["hidden"]


def test_a_trial_is_what_train_and_evaluate_give(tmp_path):
    parts = {"text": [story()], "valid": [story(9, 1)]}
    settings = TINY | {"steps": 12, "lr": 0.02, "seed": 7}
    results = compare(out=tmp_path / "a", test=[story(9, 2)], cells="lstm,gru", seeds=1, **parts | settings)
    model = gw.train(out=tmp_path / "b", **parts | settings)
    assert results.standings[0].mean == model.evaluate([story(9, 2)]).perplexity
    assert len(results.outcomes) == 2


def test_an_interrupted_study_goes_on_without_repeating_a_trial(finished, tmp_path):
    ended = []

    def stop_in_the_sixth(event):
        ended.extend([event.outcome.name] if isinstance(event, TrialEnded) else [])
        if len(ended) == 5 and isinstance(event, Stepped) and not stopped:
            stopped.append(True)
            raise KeyboardInterrupt

    stopped = []
    with pytest.raises(Interrupted, match="run it again"):
        study(tmp_path, callback=stop_in_the_sixth)
    with pytest.raises(gw.InputError, match="lacks 3 of its trials"):
        read_results(tmp_path)
    assert figures(study(tmp_path, callback=stop_in_the_sixth)) == figures(finished[1])
    assert len(ended) == len(set(ended)) == 8


def test_a_time_budget_becomes_one_number_of_steps_that_a_resume_keeps(tmp_path):
    timed = {"steps": None, "minutes": 0.0005, "seeds": 1, "rates": [0.01]}
    first = study(tmp_path, **timed)
    assert len({(trial.steps, trial.tokens) for trial in first.outcomes}) == 1
    (tmp_path / "trials" / "cell2-seed0.json").unlink()
    assert figures(study(tmp_path, **timed)) == figures(first)
    assert f"steps={first.outcomes[0].steps}" in first.plan.command and "minutes" not in first.plan.command


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"text": [story(seed=1)]}, "other data"),
        ({"test": [story(9, 1)]}, "other data"),
        ({"cells": "gru,lstm"}, "other cells"),
        ({"steps": 13}, "steps 12"),
        ({"dropout": 0.1}, "no dropout"),
        ({"seeds": 3}, "seeds 2"),
        ({"match": "width"}, "match parameters"),
    ],
)
def test_a_folder_refuses_another_study_and_stays_as_it_was(finished, change, cause):
    with pytest.raises(gw.InputError, match=f"was begun with {cause}"):
        study(finished[0], **change)
    assert read_results(finished[0]) == finished[1]


def test_a_users_cell_competes_and_an_edit_to_it_is_another_study(tmp_path):
    (file := tmp_path / "mine.py").write_text(CELL_FILE)
    options = {"cells": f"lstm,{file}:Mine(gain=0.5)", "seeds": 1, "rates": [0.01]}
    assert study(tmp_path / "out", **options).standings[1].mean > 1
    file.write_text(CELL_FILE.replace("tanh", "sin"))
    with pytest.raises(gw.InputError, match="other code"):
        study(tmp_path / "out", **options)


def test_overwriting_leaves_nothing_of_the_old_study_and_all_of_the_users_files(copy):
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(gw.InputError, match="cannot train at width 18"):
        study(copy, cells="lstm,slstm", hidden=18, match="width", overwrite=True)
    assert len(read_results(copy).outcomes) == 8
    study(copy, seeds=1, rates=[0.01], metrics="chrf", overwrite=True)
    assert sorted(path.name for path in copy.glob("*/*")) == [
        "cell1-seed0.json",
        "cell2-seed0.json",
        "chrf.json",
    ]
    assert (copy / "notes.txt").read_text() == "mine"


def test_a_folder_of_other_files_or_in_use_is_refused(tmp_path, copy):
    with pytest.raises(gw.InputError, match="does not hold a study"):
        study(tmp_path, overwrite=True)
    with filelock.FileLock(copy / ".lock"), pytest.raises(gw.InputError, match="Another study is writing"):
        study(copy)


def resealed(**changes):
    """An edit that a program made, and so with the right digest."""

    def edit(text):
        values = json.loads(text) | changes
        del values["digest"]
        digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
        return json.dumps(values | {"digest": digest})

    return edit


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        ("trials/cell1-seed0.json", lambda text: text[:100], "that trial will run again"),
        ("trials/cell1-seed0.json", lambda text: text.replace("cell1-seed0", "cell1-seed1"), "damaged"),
        ("scores/bleu.json", lambda text: "[]", "measured again"),
        ("study.json", lambda text: text.replace('"hidden": 16', '"hidden": 17'), "study.json is damaged"),
        ("trials/cell1-seed0.json", lambda text: text.replace('"steps": 12', '"steps": 13'), "damaged"),
        ("trials/cell1-seed0.json", resealed(study="0"), "was not made with"),
        ("trials/cell1-seed0.json", resealed(name="cell1-seed1"), "holds another trial"),
        ("trials/cell1-seed0.json", resealed(joules=5), "later version. Upgrade"),
        ("study.json", lambda text: text.replace('"arms"', '"legs"'), "damaged"),
        ("study.json", lambda text: text.replace('_study": 1', '_study": 2'), "Upgrade"),
    ],
)
def test_a_damaged_record_is_named(copy, name, edit, cause):
    (copy / name).write_text(edit((copy / name).read_text()))
    with pytest.raises(gw.InputError, match=cause):
        read_results(copy)


def test_records_that_an_editor_saved_again_read_the_same(finished, copy):
    for path in copy.rglob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=8, sort_keys=True, ensure_ascii=False)
        path.write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert read_results(copy) == finished[1]


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "fault",
    [pytest.param(Killed(), marks=pytest.mark.slow), OSError(errno.ENOSPC, "No space left on device")],
)
def test_a_death_or_a_full_disk_at_any_change_of_the_folder_costs_no_saved_trial(
    tmp_path, monkeypatch, fault
):
    options = {"task": "adding", "length": 2, "cells": "elman,gru", "hidden": 4, "steps": 1, "seeds": 1}
    options |= {"lr": 0.01, "validations": 1}
    whole = figures(compare(out=tmp_path / "whole", **options))
    for moment in count():
        out, calls = tmp_path / str(moment), count()

        def failing(call, calls=calls, moment=moment):
            def change(*arguments, **keywords):
                if next(calls) >= moment:
                    raise fault
                return call(*arguments, **keywords)

            return change

        with monkeypatch.context() as patch:
            for name in ("fsync", "replace", *(["unlink"] if isinstance(fault, Killed) else [])):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                compare(out=out, **options)
                break
            except (Killed, gw.GatewrightError) as error:
                assert error is fault or "No space left on device. What was saved is intact" in str(error)
        saved = {path: path.read_bytes() for path in out.glob("trials/cell*")}
        assert figures(compare(out=out, **options)) == whole
        assert saved == {path: path.read_bytes() for path in saved}
    assert moment >= 6


def test_overwriting_on_a_full_disk_keeps_the_old_study(finished, copy, monkeypatch):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(gw.GatewrightError, match=r"study\.json: No space"):
        study(copy, seeds=1, overwrite=True)
    assert read_results(copy) == finished[1]


@pytest.mark.slow
def test_a_study_that_is_killed_again_and_again_ends_as_an_unbroken_one(tmp_path):
    options = {"task": "adding", "length": 4, "cells": "elman,gru", "hidden": 8, "steps": 3, "seeds": 60}
    options |= {"threads": torch.get_num_threads()}
    program = f"import gatewright as gw; gw.compare(out='out', callback=print, **{options})"
    for kill in range(12):
        with subprocess.Popen([sys.executable, "-uc", program], cwd=tmp_path, stdout=subprocess.PIPE) as run:
            lines = (line for line in run.stdout if line.startswith((b"Note", b"Planned", b"Stepped")))
            list(islice(lines, 1 + 3 * kill))  # The last step of a trial, so that its saving is near.
            time.sleep(random.Random(kill).random() / 30)
            run.kill()
        assert run.returncode == -9
    assert list(tmp_path.glob("out/trials/cell*"))
    assert figures(compare(out=tmp_path / "out", **options)) == figures(
        compare(out=tmp_path / "a", **options)
    )


def test_a_study_of_format_1_still_reads_and_resumes(tmp_path):
    out = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "study")
    kept = read_results(out)
    assert [round(standing.mean, 2) for standing in kept.standings] == [13.52, 12.66]
    assert json.loads(render(kept)["results.json"])["metrics"]["chrf"]["measured"]
    (out / "trials" / "cell2-seed1.json").unlink()
    ended = []
    resumed = study(out, [story(30)], steps=2, callback=ended.append)
    assert sum(isinstance(event, TrialEnded) for event in ended) == 1
    assert resumed.outcomes[:-1] == kept.outcomes[:-1]


def test_a_metric_can_be_added_later_and_one_that_cannot_load_is_not_measured(copy, tmp_path):
    pytest.importorskip("transformers")
    events = []
    options = {"metrics": "bleurt", "score_options": {"bleurt_model": tmp_path / "none"}}
    results = study(copy, callback=events.append, **options)
    assert not any(isinstance(event, Stepped) for event in events)
    assert "no such folder" in results.scores["bleurt"].failure
    assert "bleurt" not in results.measures and "chrf" in results.measures
    assert "BLEURT is not measured: cannot load" in render(results)["report.html"]


def test_scores_are_those_of_the_outputs(finished):
    results = finished[1]
    trial, references = results.standings[1].finals[1], results.plan.subject.references
    expected = gw.score([" ".join(text.split()) for text in trial.outputs], [[text] for text in references])
    assert results.figure(trial, "chrf") == expected["chrf"].score > 0


def test_variants_may_differ_in_any_setting(tmp_path):
    cells = [
        "lstm",
        Variant("lstm", "greedy", decoding={"temperature": 0}),
        Variant("lstm", "words", {"tokens": "word", "one_hot": True, "embedding": None, "lr": 0.5}),
    ]
    results = study(tmp_path, cells=cells, match="width", seeds=1, rates=[0.01], sample_length=5)
    plain, greedy, words = results.standings
    assert results.plan.subject.measure == "bits_per_byte" and plain.mean == greedy.mean != words.mean
    assert plain.finals[0].outputs != greedy.finals[0].outputs
    assert (words.rate, words.arm.settings["hidden"], words.finals[0].steps) == (0.5, 16, 12)
    assert [point.step for point in plain.finals[0].curve if point.sample] == [6, 12]


def test_a_variant_can_start_from_word_vectors(tmp_path):
    pytest.importorskip("gensim")
    cells = ["lstm", Variant("lstm", "cbow", {"vectors": "cbow"})]
    plain, cbow = study(tmp_path, cells=cells, tokens="word", seeds=1, rates=[0.01]).standings
    assert plain.arm.parameters == cbow.arm.parameters and plain.mean != cbow.mean


class Explosive(gw.Cell):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx = torch.nn.Linear(input_size, hidden_size)

    def forward(self, x, h):
        return (1e30 * h + self.wx(x),)


def test_a_trial_that_diverges_is_recorded_and_the_study_goes_on(tmp_path):
    results = compare(
        out=tmp_path, task="adding", length=5, cells=["lstm", Explosive, "gru"], steps=3, seeds=2
    )
    assert [standing.diverged for standing in results.standings] == [0, 2, 0]
    assert results.standings[1].rate == results.plan.spare_rates[0]
    assert "Explosive diverged." in results.verdict
    assert "diverged with 2 of 2 seeds" in render(results)["report.html"]


class Forgetful(Explosive):
    def forward(self, x, h):
        return (torch.tanh(self.wx(x)),)


def test_a_cell_with_no_memory_loses_on_a_users_tensors(tmp_path):
    x = torch.randn(600, 3, 1)
    task = Tensors((x, x[:, 0]), loss=torch.nn.functional.l1_loss)
    cells = {"remembers": "lstm", "forgets": Forgetful}
    results = compare(out=tmp_path, task=task, cells=cells, hidden=8, epochs=6, lr=0.05, match="width")
    assert results.verdict == "forgets is worse than remembers."
    assert results.plan.command.startswith("gw.compare(task=..., ")


def test_translators_are_judged_by_bleu_on_the_test_pairs(tmp_path):
    pairs = [(line, line.upper()) for line in story(80).splitlines()]
    pairs[8] = "cat " * 2100, "CAT"
    sizes = {"hidden": 16, "embedding": 16, "encoder_blocks": 1, "decoder_blocks": 1, "batch": 16}
    options = sizes | {"tokens": "word", "steps": 30, "lr": 0.03, "seeds": 1, "validations": 1}
    results = compare(
        out=tmp_path, pairs=pairs[9:], test=pairs[:9], cells="lstm,gru", metrics="chrf", **options
    )
    lstm, gru = results.standings
    assert gru.arm.parameters == pytest.approx(lstm.arm.parameters, rel=0.15)
    assert gru.arm.settings["embedding"] == gru.arm.settings["hidden"] and gru.finals[0].outputs[8] == ""
    expected = gw.score(gru.finals[0].outputs, [target for _, target in pairs[:9]])
    assert gru.mean == expected["bleu"].score > 0
    assert pairs[0][1] in render(results)["report.html"]


def test_a_pickled_trial_gives_the_same_outcome_whatever_ran_before():
    problem = TextProblem(*(Text.of(story(40, seed)) for seed in range(3)), Continuations(count=2))
    trial = Trial(
        "a", 0, "final", problem, resolve("lstm"), problem.settle(TINY | {"steps": 5, "dropout": 0.3})
    )
    first = run_trial(trial)
    torch.manual_seed(1)
    again = run_trial(pickle.loads(pickle.dumps(trial)))
    assert (first.test, first.outputs) == (again.test, again.outputs)


def test_an_executor_gives_the_results_of_a_serial_run(finished, tmp_path):
    with ThreadPoolExecutor(3) as executor:
        assert figures(study(tmp_path, executor=executor)) == figures(finished[1])


@pytest.mark.slow
def test_other_processes_give_the_results_of_a_serial_run(finished, tmp_path):
    threads = {"initializer": torch.set_num_threads, "initargs": [torch.get_num_threads()]}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), **threads) as executor:
        assert figures(study(tmp_path, executor=executor)) == figures(finished[1])
