"""Judges the claim that one cell beats some others."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from gatewright.study.intervals import paired_interval
from gatewright.study.published.paper import Claim, Verdict
from gatewright.study.report.wording import confidence, listed, name_of, number
from gatewright.study.results import Results, lower_is_better

SPEED = "speed"
_BETTER, _WORSE, _DIVERGED = "It is better than {}.", "It is worse than {}.", "{} diverged."


def beats(results: Results, text: str, subject: str, rivals: Sequence[str], measure: str) -> Claim:
    """It holds if the subject is clearly ahead of every rival, and fails if it is clearly behind one.

    A cell that diverged with any seed is behind all that did not. The intervals hold together.
    """
    if measure != SPEED and measure not in results.measures and _finished(results):
        failure = results.scores[measure].failure if measure in results.scores else "it was not asked for"
        return Claim(text, "untested", f"{name_of(measure)} is not measured: {failure}.")
    if measure == SPEED and len(results.machines) > 1:
        return Claim(text, "untested", "The trials ran on different machines. Run this part on one.")
    values = values_by_label(results, measure)
    own = values[subject]
    if own is None:
        return Claim(text, "fails", f"{subject} {divergence(results, subject)}.")
    ranks: dict[str, list[str]] = defaultdict(list)
    for rival in rivals:
        ranks[_rank(own, values[rival], measure, results.plan.level, len(rivals))].append(rival)
    name = f"{results.plan.subject.unit} a second" if measure == SPEED else name_of(measure)
    figures = f"{name}: {number(statistics.fmean(own))} for {subject}"
    if len(rivals) == 1 and (other := values[rivals[0]]):
        figures += f" against {number(statistics.fmean(other))}"
        if len(own) > 1:
            gap = paired_interval(own, other, results.plan.level, 1)
            low, high = (number(end, 3, "+", like=gap.high - gap.low) for end in (gap.low, gap.high))
            figures += f" ({confidence(results)} interval of the difference: {low} to {high})"
    sentences = [f"Mean {figures}.", *(rank.format(listed(labels)) for rank, labels in ranks.items())]
    ahead = ranks.keys() <= {_BETTER, _DIVERGED}
    verdict: Verdict = "fails" if _WORSE in ranks else "holds" if ahead else "not shown"
    return Claim(text, verdict, " ".join(sentences))


def values_by_label(results: Results, measure: str) -> dict[str, list[float] | None]:
    """Each variant's figure for every seed, or None if a trial diverged."""
    found: dict[str, list[float] | None] = {}
    for standing in results.standings_on(measure):
        speeds = [trial.tokens / trial.seconds for trial in standing.finals if not trial.diverged]
        values = speeds if measure == SPEED else [value for value in standing.values if value is not None]
        found[standing.label] = values if len(values) == len(standing.finals) else None
    return found


def divergence(results: Results, label: str) -> str:
    """How a variant diverged, as words that follow its label."""
    standing = next(standing for standing in results.standings if standing.label == label)
    steps = [f"{trial.steps:,}" for trial in standing.finals if trial.diverged]
    return f"diverged with {len(steps)} of {len(standing.finals)} seeds, after {listed(steps)} steps"


def _finished(results: Results) -> bool:
    return not all(outcome.diverged for outcome in results.outcomes)


def _rank(own: list[float], other: list[float] | None, measure: str, level: float, rivals: int) -> str:
    """The sentence that such rivals go into."""
    if other is None:
        return _DIVERGED
    ahead = (statistics.fmean(own) < statistics.fmean(other)) == lower_is_better(measure)
    if len(own) < 2:
        return f"It is {'ahead of' if ahead else 'behind'} {{}}, but one seed cannot tell that from luck."
    if not paired_interval(own, other, level, rivals).excludes_zero:
        return "It shows no clear difference from {}."
    return _BETTER if ahead else _WORSE
