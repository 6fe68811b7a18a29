from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewright.training.pacer import Pacer
from gatewright.training.presets import PRESETS
from gatewright.training.schedule import Plan, learning_rate
from gatewright.training.settings import LanguageSettings, Settings


@given(st.integers(2, 40), st.lists(st.tuples(st.integers(1, 20), st.integers(1, 40)), max_size=4))
def test_a_revision_leaves_the_past_as_it_was_and_the_plan_still_ends_at_one(steps, changes):
    plan, step = Plan(steps), 0
    for later, left in changes:
        if (step := step + later) >= plan.steps:
            break
        revised = plan.revised(step, step + left)
        assert all(revised.progress(past) == plan.progress(past) for past in range(step + 1))
        plan = revised
    shares = [plan.progress(step) for step in range(plan.steps + 1)]
    assert (shares[0], shares[-1]) == (0, 1)
    assert all(a < b for a, b in pairwise(shares))
    assert Settings(steps=plan.steps, revisions=plan.revisions).revisions == plan.revisions


def test_the_linear_schedule_rises_holds_and_falls():
    settings = Settings(lr=2.0, warmup=0.2, cooldown=0.4)
    rates = [learning_rate(settings, Plan(10), step, 5) for step in range(10)]
    assert rates == pytest.approx([1, 2, 2, 2, 2, 2, 2, 1.5, 1, 0.5])


@pytest.mark.parametrize(
    ("preset", "start", "epochs", "decay"),
    [("ptb-small", 4, 13, 0.5), ("ptb-medium", 6, 39, 0.8), ("ptb-large", 14, 55, 1 / 1.15)],
)
def test_presets_decay_by_epoch_as_published(preset, start, epochs, decay):
    settings = LanguageSettings(**PRESETS[preset])
    rates = [learning_rate(settings, Plan(3 * epochs), step, 3) for step in range(3 * settings.epochs)]
    assert rates == [decay ** max(epoch - start, 0) for epoch in range(1, epochs + 1) for _ in range(3)]


@pytest.mark.parametrize("estimate", [300, 30_000])
@pytest.mark.parametrize("slowdown", [1, 2])
def test_the_pacer_ends_on_the_deadline_whatever_the_estimate_and_the_drift(estimate, slowdown):
    now = 3.0  # start-up
    pacer, plan, step = Pacer(60.0, 10**9, 10, lambda: now), Plan(estimate), 0
    while step < plan.steps:
        step += 1
        now += 2.0 if step == 1 else 0.02 * (slowdown if now > 30 else 1)
        done = plan.validations_done(step, 5)
        if done > plan.validations_done(step - 1, 5):
            now += 1.5
            pacer.validated(1.5)
        plan = pacer.review(plan, step, 5 - done)
    assert now == pytest.approx(60, abs=0.3)
    assert len(plan.revisions) < 20
