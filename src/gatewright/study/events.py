"""What a study tells its callback, beside the events of each trial's training."""

from collections.abc import Callable
from dataclasses import dataclass

from gatewright.study.records import Outcome, StudyPlan
from gatewright.training import events


@dataclass(frozen=True)
class Planned:
    """No trial has started yet. `seconds` is the estimate for those that are left."""

    plan: StudyPlan
    trials: int
    done: int
    seconds: float


@dataclass(frozen=True)
class TrialEnded:
    """An outcome is saved. `seconds` is the estimate for the trials that are left."""

    outcome: Outcome
    trials: int
    done: int
    seconds: float


Event = Planned | TrialEnded | events.Event
Callback = Callable[[Event], object]
