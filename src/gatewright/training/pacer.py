"""Keeps a plan of steps in line with a deadline."""

import time
from collections.abc import Callable

from gatewright.training.schedule import Plan

_FIRST_REVIEW = 0.03  # share of the time, short because the first plan is only an estimate
_LATER_REVIEWS = 0.25  # share of the time that is left
_SHORTEST_WINDOW = 0.2  # seconds; a shorter measurement is mostly noise
_TOLERANCE = 0.02


class Pacer:
    """Measures steps and validations, and revises the plan so that the last step falls on the deadline."""

    def __init__(
        self,
        deadline: float,
        most_steps: int,
        validation_steps: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`validation_steps` is a validation's estimated cost, in steps, until one has been timed."""
        self.deadline, self.most_steps, self.clock = deadline, most_steps, clock
        self._validation_steps = validation_steps
        self._validation_seconds: float | None = None
        self._window: tuple[int, float] | None = None  # the step and the time at which measuring began
        self._review_at = 0.0

    def validated(self, seconds: float) -> None:
        """Note the time that a validation took, with its sample and its saving."""
        self._validation_seconds = seconds
        if self._window is not None:
            self._window = self._window[0], self._window[1] + seconds

    def review(self, plan: Plan, step: int, validations_left: int) -> Plan:
        """The plan to follow once `step` steps are done."""
        now = self.clock()
        if self._window is None:  # the first step compiles, so it is not measured
            self._open_window(step, now, _FIRST_REVIEW)
            return plan
        if now < self._review_at or step >= plan.steps:
            return plan
        step_seconds = max(now - self._window[1], 1e-9) / (step - self._window[0])
        pause = self._validation_seconds or self._validation_steps * step_seconds
        left = max(1, int((self.deadline - now - validations_left * pause) / step_seconds))
        steps = max(step + 1, min(step + left, self.most_steps))
        self._open_window(step, now, _LATER_REVIEWS)
        if abs(steps - plan.steps) <= _TOLERANCE * (plan.steps - step):
            return plan
        return plan.revised(step, steps)

    def _open_window(self, step: int, now: float, share: float) -> None:
        self._window = step, now
        self._review_at = now + max(_SHORTEST_WINDOW, share * (self.deadline - now))
