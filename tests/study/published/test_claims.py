import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_studies import made_up
from scipy import stats

from gatewright.study.published.claims import SPEED, beats
from gatewright.study.published.figures import perplexity_curve
from gatewright.study.records import Point, Scoring

LOW, MIDDLE, HIGH, NOISY = [1.0, 1.01, 0.99], [2.0, 2.02, 2.01], [3.0, 3.01, 3.03], [0.5, 4.0, 2.5]


def judged(figures, measure="loss"):
    results = made_up(figures, measure=measure)
    return beats(results, "", "b", [arm.label for arm in results.plan.arms if arm.label != "b"], measure)


@pytest.mark.parametrize(
    ("figures", "verdict", "words"),
    [
        ([MIDDLE, LOW, HIGH], "holds", "better than a and c."),
        ([HIGH, MIDDLE, LOW], "fails", "better than a. It is worse than c."),
        ([HIGH, MIDDLE, NOISY], "not shown", "no clear difference from c."),
        ([LOW, MIDDLE, NOISY], "fails", "worse than a."),
        ([HIGH, [1.0, None, 1.0]], "fails", "b diverged with 1 of 3 seeds, after 2 steps."),
        ([[None] * 3, [None] * 3], "fails", "b diverged with 3 of 3"),
        ([[0.1, None, 0.1], MIDDLE], "holds", "a diverged."),
        ([[9.0], [1.0]], "not shown", "ahead of a, but one seed"),
        ([[1.0], [9.0]], "not shown", "behind a, but one seed"),
    ],
)
def test_a_claim_needs_a_clear_lead_over_every_rival(figures, verdict, words):
    claim = judged(figures)
    assert claim.verdict == verdict and words in claim.evidence


@given(st.lists(st.lists(st.integers(1, 60), min_size=4, max_size=4), min_size=2, max_size=4), st.booleans())
def test_verdicts_are_those_of_corrected_paired_t_tests(rows, higher_is_better):
    rows = [
        [100.0 * place * (-1) ** row[0] + x + place * seed / 7 for seed, x in enumerate(row)]
        for place, row in enumerate(rows)
    ]
    tests = [stats.ttest_rel(rows[1], row) for row in (rows[0], *rows[2:])]
    leads = [(test.statistic > 0) == higher_is_better for test in tests if test.pvalue < 0.05 / len(tests)]
    expected = "fails" if not all(leads) else "holds" if len(leads) == len(tests) else "not shown"
    assert judged(rows, "accuracy" if higher_is_better else "loss").verdict == expected


def test_a_metric_that_did_not_load_leaves_its_claim_untested():
    results = replace(made_up([LOW, HIGH]), scores={"bleurt": Scoring(failure="no weights")})
    claim = beats(results, "", "a", ["b"], "bleurt")
    assert (claim.verdict, claim.evidence) == ("untested", "BLEURT is not measured: no weights.")


def test_less_time_is_faster_but_only_on_one_machine():
    results = made_up([LOW, LOW])
    timed = [replace(trial, seconds=1 + trial.arm + trial.seed / 100) for trial in results.outcomes]
    results = replace(results, outcomes=tuple(timed))
    assert [beats(results, "", one, [other], SPEED).verdict for one, other in ("ab", "ba")] == [
        "holds",
        "fails",
    ]
    results = replace(results, outcomes=(replace(timed[0], machine={"threads": 64}), *timed[1:]))
    assert beats(results, "", "a", ["b"], SPEED).verdict == "untested"


def test_training_perplexity_weighs_each_step_since_the_last_validation_alike():
    points = [(1, 9.0, None), (2, 7.0, {"loss": 3.0}), (5, 2.0, None), (6, 6.0, {"loss": 1.0})]
    curve = [Point(step=step, seconds=0, loss=loss, validation=checked) for step, loss, checked in points]
    found = perplexity_curve(replace(made_up([LOW]).outcomes[0], curve=curve))
    assert found == [pytest.approx((2, math.e**8, math.e**3)), pytest.approx((6, math.e**3, math.e))]
