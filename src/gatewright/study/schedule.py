"""Which trials a plan calls for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gatewright.study.records import Outcome, StudyPlan


@dataclass(frozen=True)
class Slot:
    """A trial's place in a study. The rate of a final trial is None until the search has ended."""

    name: str
    arm: int
    stage: str
    seed: int
    rate: float | None


def slots_of(plan: StudyPlan, done: Mapping[str, Outcome]) -> list[Slot]:
    """The trials that are known to be needed, given those that have ended."""
    search = _first_search(plan)
    if all(slot.name in done for slot in search):
        best = [(_best_rate(plan, arm, search, done), plan.arms[arm].rates) for arm in _searching(plan)]
        # If one cell's best rate is at an end, all go further, so that the search stays the same for all.
        ends = [end for end in (0, -1) if any(rate == rates[end] for rate, rates in best)]
        search += spare_slots(plan, ends)
    ended = all(slot.name in done for slot in search)
    # The variants take turns, so that a spell of slowness in the machine hits them alike.
    return search + [
        Slot(
            f"cell{arm + 1}-seed{seed}",
            arm,
            "final",
            seed,
            _best_rate(plan, arm, search, done) if ended else None,
        )
        for seed in plan.seeds
        for arm in range(len(plan.arms))
    ]


def spare_slots(plan: StudyPlan, ends: Sequence[int] = (0, -1)) -> list[Slot]:
    """The trials that widen the search below (0) and above (-1)."""
    return [
        Slot(
            f"cell{arm + 1}-search-{('lower', 'higher')[end]}",
            arm,
            "search",
            plan.search_seed,
            plan.spare_rates[end],
        )
        for end in (ends if plan.spare_rates else ())
        for arm in _searching(plan)
    ]


def _searching(plan: StudyPlan) -> list[int]:
    return [place for place, arm in enumerate(plan.arms) if len(arm.rates) > 1]


def _first_search(plan: StudyPlan) -> list[Slot]:
    return [
        Slot(f"cell{arm + 1}-search{turn}", arm, "search", plan.search_seed, rate)
        for arm in _searching(plan)
        for turn, rate in enumerate(plan.arms[arm].rates, 1)
    ]


def _best_rate(plan: StudyPlan, arm: int, search: Sequence[Slot], done: Mapping[str, Outcome]) -> float:
    """The rate that validated best, or the lowest if none finished."""
    tried = [done[slot.name] for slot in search if slot.arm == arm]
    ranked = [(math.inf if trial.score is None else trial.score, trial.rate) for trial in tried]
    return min(ranked)[1] if ranked else plan.arms[arm].rates[0]
