"""Tells a study's progress: the estimate first, then a line for each trial."""

import time
from contextlib import suppress

from gatewright.cli.output import say
from gatewright.cli.progress import Display
from gatewright.study.events import Event, Planned, TrialEnded
from gatewright.study.records import Arm
from gatewright.study.report.wording import number
from gatewright.study.schedule import spare_slots
from gatewright.training.events import Note, Stepped

_LONGEST_SILENCE = 30.0  # seconds


class StudyDisplay(Display):
    """A callback for a study."""

    def __init__(self, quiet: bool = False) -> None:
        super().__init__(quiet)
        self._arms: tuple[Arm, ...] = ()

    def __call__(self, event: Event) -> None:
        # A closed log must not cost the study.
        with suppress(OSError):
            if not self.quiet and (text := self._text(event)):
                say(text)
                self._shown = time.monotonic()

    def _text(self, event: Event) -> str | None:
        match event:
            case Note():
                return event.text
            case Planned(plan=plan):
                self._arms = plan.arms
                sizes = [
                    f"{arm.label}: width {arm.settings['hidden']:,}, {arm.parameters:,} parameters, "
                    f"{arm.settings['steps']:,} steps at {' or '.join(f'{rate:g}' for rate in arm.rates)}."
                    for arm in plan.arms
                ]
                done = f", of which {event.done} had ended" if event.done else ""
                estimate = f"{event.trials} trials{done}. Estimated time: {_duration(event.seconds)}."
                if not event.done and (spare := spare_slots(plan)):
                    more = _duration(sum(plan.arms[slot.arm].seconds for slot in spare))
                    estimate += f" If the search must widen, up to {more} more."
                return "\n".join([*plan.subject.facts, *plan.subject.cautions, *sizes, estimate])
            case TrialEnded(outcome=outcome):
                which = "search" if outcome.stage == "search" else f"seed {outcome.seed}"
                ending = f"validation loss {number(outcome.validation.get('loss'))}"
                ending = f"diverged after {outcome.steps:,} steps" if outcome.diverged else ending
                left = f" About {_duration(event.seconds)} left." if event.done < event.trials else ""
                trial = f"{self._arms[outcome.arm].label}, {which}, rate {outcome.rate:g}"
                return f"[{event.done}/{event.trials}] {trial}: {ending}.{left}"
            case Stepped() if time.monotonic() - self._shown > _LONGEST_SILENCE:
                return f"  step {event.step:,}/{event.steps:,}  loss {event.loss:.3f}"
        return None


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
