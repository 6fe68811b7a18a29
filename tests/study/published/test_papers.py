import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch
from made_up_studies import made_up

from gatewright.study import run_study
from gatewright.study.published import PAPERS, Reproduction, reproduce
from gatewright.study.published.four_numbers import four_number_losses
from gatewright.study.records import Point, Scoring
from gatewright.text.datasets import dataset_files


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [("lstm", 0.751802067, 1.69242173e-07), ("coupled", 0.729957648, 5.69368447e-08)],
)
def test_the_four_number_task_gives_the_losses_of_gradients_derived_by_hand(name, first, last):
    before = torch.get_rng_state()
    losses = four_number_losses(name)
    assert (losses[0], losses[99]) == pytest.approx((first, last), rel=1e-8, abs=0)
    assert torch.equal(torch.get_rng_state(), before)


def results_of(paper, part, diverged=()):
    """Each variant is clearly worse than the one before it."""
    labels = [variant.label or variant.cell for variant in PAPERS[paper].parts[part].variants]
    rows = [
        [None if label in diverged else 100.0 + 10 * place + place * seed / 100 for seed in range(3)]
        for place, label in enumerate(labels)
    ]
    results = made_up(rows, labels, "perplexity")
    curve = [Point(step=2, seconds=1, loss=4, validation={"loss": 5}, sample="<b>once</b>")]
    outcomes = [replace(trial, curve=curve, validation={"perplexity": 148}) for trial in results.outcomes]
    scores = {trial.name: {"score": 80 / trial.test["perplexity"]} for trial in outcomes if trial.test}
    scorings = {
        "bertscore": Scoring(trials=scores, unrelated={"score": 0.5}),
        "bleurt": Scoring(failure="403"),
    }
    return Reproduction(PAPERS[paper], {part: replace(results, outcomes=outcomes, scores=scorings)}, {})


def test_the_text_report_sets_the_papers_scores_beside_ours():
    found = results_of("text-generation", "cells")
    rows = {row[0]: row[1:] for row in found.findings["cells"].tables[0].rows}
    assert rows["lstm"] == ["-", "-", "80.00 ± 0.00", "-", "82.34", "83.21", "82.77", "77.63"]
    assert rows["An unrelated passage"][2] == "50.00"
    assert all(claim.verdict == ("untested" if "BLEURT" in claim.text else "holds") for claim in found.claims)
    files = found.files()
    assert "82.77" in files["report.html"] and "&lt;b&gt;once" in files["report.html"]
    assert ElementTree.fromstring(files["cells-perplexity.svg"]).tag == "{http://www.w3.org/2000/svg}svg"


def test_the_elstm_report_keeps_the_stabilised_cell_apart_and_names_the_retraction():
    found = results_of("elstm", "short", diverged=["elstm"])
    approximated, published, stabilised, activation = found.claims
    assert approximated.verdict == "untested" and "DA-LSTM" in approximated.text
    assert published.verdict == activation.verdict == stabilised.verdict == "fails"
    assert "diverged" in published.evidence and "diverged" not in stabilised.evidence
    assert "depth-adaptive" not in stabilised.evidence
    files = found.files()
    assert all(
        "retracted" in text for text in (files["report.html"], files["results.json"], found.plain_text())
    )


@pytest.mark.parametrize("paper", PAPERS)
def test_parts_in_which_every_trial_diverged_are_still_reported(paper):
    for part in [name for name in PAPERS[paper].parts if not name.startswith("full")]:
        labels = [variant.label or variant.cell for variant in PAPERS[paper].parts[part].variants]
        claims = results_of(paper, part, diverged=labels).findings[part].claims
        assert {claim.verdict for claim in claims} == {"fails"}


def test_no_tale_is_in_two_parts_of_the_text(data):
    problem = PAPERS["text-generation"].parts["cells"].study().problem
    train, valid, test = (list(part.lines()) for part in (problem.train, problem.valid, problem.test))
    assert (len(train), len(valid), len(test), len({*train, *valid, *test})) == (90, 10, 109, 209)
    assert valid[0].split() == dataset_files("grimm:all")[0].read_text().split()
    assert [len(text.split()) for text in problem.prompts + problem.references] == [30] * 400


@pytest.mark.slow
@pytest.mark.parametrize("paper", PAPERS)
def test_the_quick_form_runs(paper, data, tmp_path):
    found = reproduce(paper, tmp_path, quick=True)
    assert list(found.studies) == [name for name, part in PAPERS[paper].parts.items() if part.usual]
    assert len(json.loads((tmp_path / "results.json").read_text())["claims"]) == len(found.claims) > 2


@pytest.mark.slow
@pytest.mark.parametrize(("part", "units"), [("full-medium", 650), ("full-large", 1500)])
def test_the_larger_sizes_start_and_step(part, units, data, tmp_path):
    study = PAPERS["elstm"].parts[part].study(quick=True)
    rivals = tuple(variant for variant in study.variants if variant.cell in ("lstm", "elstm"))
    results = run_study(replace(study, variants=rivals), tmp_path)
    assert [arm.settings["hidden"] for arm in results.plan.arms] == [units, units]
    assert [outcome.steps for outcome in results.outcomes] == [2, 2]
