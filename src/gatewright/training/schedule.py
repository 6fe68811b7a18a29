"""The learning rate and the moments of validation, as functions of the step alone."""

from dataclasses import dataclass, replace
from fractions import Fraction

from gatewright.training.settings import Settings


@dataclass(frozen=True)
class Plan:
    """How many steps a run takes. Under a time budget the number changes on the way."""

    steps: int
    revisions: tuple[tuple[int, int], ...] = ()
    """For each change: the step at which it was made, and the total that held until then."""

    def progress(self, step: int) -> Fraction:
        """The share of the run done after `step` steps. A revision changes its pace, not its value."""
        start, done = 0, Fraction(0)
        for until, total in (*self.revisions, (self.steps, self.steps)):
            done += (1 - done) * Fraction(min(step, until) - start, total - start)
            if step <= until:
                break
            start = until
        return done

    def revised(self, step: int, steps: int) -> "Plan":
        """This plan up to `step`, and from there one that ends at `steps`."""
        return replace(self, steps=steps, revisions=(*self.revisions, (step, self.steps)))

    def validations_done(self, step: int, validations: int) -> int:
        """How many of the evenly spread validations fall in the first `step` steps."""
        return int(self.progress(step) * validations)


def learning_rate(settings: Settings, plan: Plan, step: int, steps_per_epoch: int) -> float:
    """The rate for the update that follows `step` finished steps."""
    assert settings.lr is not None
    factor = min(1.0, float(plan.progress(step + 1)) / settings.warmup) if settings.warmup else 1.0
    if settings.schedule == "linear":
        factor *= min(1.0, float(1 - plan.progress(step)) / settings.cooldown)
    elif settings.schedule == "epoch":
        epoch = step // steps_per_epoch + 1
        factor *= settings.decay ** max(epoch - settings.decay_after, 0)
    return settings.lr * factor
