"""From the outcomes of a study's trials to each variant's standing."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from gatewright.study.intervals import Interval, paired_interval
from gatewright.study.records import Arm, Outcome, Scoring, StudyPlan

Finding = Literal["baseline", "better", "worse", "no clear difference", "diverged", "not compared"]
_LOWER_IS_BETTER = ("loss", "perplexity", "bits_per_byte", "unknown_rate", "cut_rate")


@dataclass(frozen=True)
class Standing:
    """One variant's result on one measure."""

    arm: Arm
    finals: tuple[Outcome, ...]
    values: tuple[float | None, ...]
    """The measure for each seed, or None where the trial diverged."""
    finding: Finding
    difference: Interval | None
    """Less the baseline's."""

    @property
    def label(self) -> str:
        return self.arm.label

    @property
    def rate(self) -> float:
        return self.finals[0].rate

    @property
    def diverged(self) -> int:
        return sum(outcome.diverged for outcome in self.finals)

    @property
    def mean(self) -> float | None:
        """Of the trials that did not diverge."""
        return mean_of(self.values)

    @property
    def deviation(self) -> float | None:
        values = [value for value in self.values if value is not None]
        return statistics.stdev(values) if len(values) > 1 else None

    @property
    def seconds(self) -> float | None:
        """The training time of a trial that did not diverge."""
        return mean_of(outcome.seconds for outcome in self.finals if not outcome.diverged)

    @property
    def speed(self) -> float | None:
        """Tokens or examples a second."""
        seconds = sum(outcome.seconds for outcome in self.finals)
        return sum(outcome.tokens for outcome in self.finals) / seconds if seconds else None


@dataclass(frozen=True, repr=False)
class Results:
    """A finished study."""

    plan: StudyPlan
    outcomes: tuple[Outcome, ...]
    scores: Mapping[str, Scoring]
    """By metric."""

    def __repr__(self) -> str:
        return f"<Results: {self.verdict}>"

    @property
    def verdict(self) -> str:
        """The answer in plain words."""
        from gatewright.study.report.wording import headline

        return headline(self)

    @cached_property
    def standings(self) -> list[Standing]:
        """Each variant on the study's measure, the baseline first."""
        return self.standings_on(self.plan.subject.measure)

    def standings_on(self, measure: str) -> list[Standing]:
        """The same for any test figure or metric. The intervals are corrected within this measure only."""
        found: list[Standing] = []
        for place, arm in enumerate(self.plan.arms):
            finals = self.trials(place, "final")
            values = tuple(self.figure(outcome, measure) for outcome in finals)
            judged = self._judge(values, found[0].values, measure) if found else None
            found.append(Standing(arm, finals, values, *judged or ("baseline", None)))
        return found

    def trials(self, arm: int, stage: str) -> tuple[Outcome, ...]:
        """A variant's trials of the "search" or the "final" stage, by seed and rate."""
        chosen = (outcome for outcome in self.outcomes if (outcome.arm, outcome.stage) == (arm, stage))
        return tuple(sorted(chosen, key=lambda outcome: (outcome.seed, outcome.rate)))

    def figure(self, outcome: Outcome, measure: str) -> float | None:
        """A trial's test figure or metric."""
        if measure in self.scores:
            return self.scores[measure].trials.get(outcome.name, {}).get("score")
        return outcome.test.get(measure)

    @property
    def measures(self) -> list[str]:
        """The names of all test figures, and of the metrics that were measured."""
        figures = dict.fromkeys(
            name for outcome in self.outcomes for name in outcome.test if name != "tokens"
        )
        return [*figures, *(name for name, scoring in self.scores.items() if scoring.failure is None)]

    @property
    def machines(self) -> list[dict[str, Any]]:
        """The different machines, with their threads and versions, that ran the final trials."""
        finals = [outcome.machine for outcome in self.outcomes if outcome.stage == "final"]
        return [machine for place, machine in enumerate(finals) if machine not in finals[:place]]

    def _judge(
        self, values: Sequence[float | None], baseline: Sequence[float | None], measure: str
    ) -> tuple[Finding, Interval | None]:
        # Leaving out the seeds that diverged would flatter an unstable cell, so it gets no interval.
        own, other = ([value for value in side if value is not None] for side in (values, baseline))
        if len(own) < len(values):
            return "diverged", None
        if len(other) < max(len(baseline), 2):
            return "not compared", None
        difference = paired_interval(own, other, self.plan.level, len(self.plan.arms) - 1)
        if not difference.excludes_zero:
            return "no clear difference", difference
        return "better" if (difference.mean < 0) == lower_is_better(measure) else "worse", difference


def lower_is_better(measure: str) -> bool:
    return measure in _LOWER_IS_BETTER


def mean_of(values: Iterable[float | None]) -> float | None:
    """The mean of the values that there are."""
    present = [value for value in values if value is not None]
    return statistics.fmean(present) if present else None
