import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_studies import made_up
from scipy import stats

from gatewright.study.intervals import paired_interval

FIGURES = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 999)), min_size=2, max_size=12)


@given(FIGURES.filter(lambda pairs: len({a - b for a, b in pairs}) > 1), st.integers(1, 14))
def test_intervals_are_those_of_scipys_paired_test(pairs, comparisons):
    values, baseline = np.array(pairs, float).T
    expected = stats.ttest_rel(values, baseline).confidence_interval(1 - 0.05 / comparisons)
    found = paired_interval(values, baseline, 0.05, comparisons)
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-6)


NOISES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "skewed": lambda random, shape: random.lognormal(size=shape),
    "heavy-tailed": lambda random, shape: random.standard_t(2, size=shape),
    "solved or not": lambda random, shape: random.integers(2, size=shape) + random.normal(0, 0.01, shape),
}


def false_alarms(noise, cells, seeds, studies):
    """The share of studies of equal cells that find a difference. Seeds have an effect of their own."""
    random = np.random.default_rng(0)
    figures = NOISES[noise](random, (studies, cells, seeds)) + random.normal(size=(studies, 1, seeds))
    findings = ({standing.finding for standing in made_up(study).standings} for study in figures.tolist())
    return sum(bool(found & {"better", "worse"}) for found in findings) / studies


def assert_within_the_level(noise, cells, seeds, studies):
    share = false_alarms(noise, cells, seeds, studies)
    print(f"{noise}, {cells} cells, {seeds} seeds: {share:.1%}")
    assert share <= stats.binom.ppf(0.99, studies, 0.05) / studies


def test_equal_cells_are_called_different_no_more_often_than_the_level():
    assert_within_the_level("normal", 5, 3, 600)


@pytest.mark.slow
@pytest.mark.parametrize("cells", [2, 5, 11])
@pytest.mark.parametrize("noise", NOISES)
def test_the_level_holds_for_other_kinds_of_noise(noise, cells):
    assert_within_the_level(noise, cells, 6 if noise == "solved or not" else 3, 4000)


@pytest.mark.slow
def test_three_seeds_are_too_few_for_a_task_that_is_solved_or_not():
    assert false_alarms("solved or not", 11, 3, 4000) == pytest.approx(0.19, abs=0.01)


def test_pairing_finds_a_small_difference_under_a_large_effect_of_the_seed():
    results = made_up([[100, 110, 120], [99.0, 108.9, 119.1], [101.0, 111.1, 120.9], [95, 116, 119]])
    assert [standing.finding for standing in results.standings] == [
        *("baseline", "better", "worse", "no clear difference")
    ]
    assert results.verdict == ("b is better than a. c is worse than a. d shows no clear difference from a.")


def test_more_comparisons_ask_for_more_evidence():
    baseline, close = [10, 10, 10], [9.3, 9.0, 8.7]
    assert made_up([baseline, close]).standings[1].finding == "better"
    assert made_up([baseline, close, baseline]).standings[1].finding == "no clear difference"


def test_a_higher_score_is_better_where_the_measure_says_so():
    assert made_up([[1, 2, 3], [6, 7.1, 8]], measure="accuracy").standings[1].finding == "better"


def test_a_cell_that_diverged_once_is_not_judged_by_its_other_seeds():
    results = made_up([[9, 9, 9], [1, None, 1.01]])
    assert (results.standings[1].difference, results.verdict) == (None, "b diverged.")
    assert "nothing can be judged" in made_up([[9, None, 9], [1, 1, 1]]).verdict


def test_one_seed_or_equal_figures_give_no_winner():
    assert made_up([[9], [1]]).verdict == "One seed cannot tell a difference from luck."
    assert made_up([[1, 2], [1, 2]]).standings[1].finding == "no clear difference"
