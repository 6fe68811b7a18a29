"""What the papers' tables and plots take from a study's results."""

import statistics
from collections.abc import Iterable, Sequence

from gatewright.models.evaluation import perplexity
from gatewright.study.published.claims import SPEED, divergence, values_by_label
from gatewright.study.published.paper import Plot, Table
from gatewright.study.published.plots import Line, lines
from gatewright.study.records import Outcome
from gatewright.study.report.wording import number
from gatewright.study.results import Results, Standing

PERPLEXITIES = ("Training perplexity", "Validation", "Test")


def spread(values: Iterable[float | None], digits: int = 4) -> str:
    """The mean and the standard deviation of the values that there are."""
    present = [value for value in values if value is not None]
    if not present:
        return "-"
    mean = statistics.fmean(present)
    deviation = f" ± {number(statistics.stdev(present), digits, like=mean)}" if len(present) > 1 else ""
    return number(mean, digits) + deviation


def perplexity_curve(outcome: Outcome) -> list[tuple[int, float, float]]:
    """For each validation: its step, the training perplexity since the one before, and its own."""
    curve, total, start, last = [], 0.0, 0, 0
    for point in outcome.curve:
        total, last = total + point.loss * (point.step - last), point.step
        if point.validation:
            curve.append((last, perplexity(total / (last - start)), perplexity(point.validation["loss"])))
            total, start = 0.0, last
    return curve


def perplexities(standing: Standing) -> list[str]:
    """The columns of PERPLEXITIES, over the trials that did not diverge."""
    trials = [trial for trial in standing.finals if not trial.diverged]
    return [
        spread(perplexity_curve(trial)[-1][1] for trial in trials),
        spread(trial.validation["perplexity"] for trial in trials),
        spread(trial.test["perplexity"] for trial in trials),
    ]


def divergences(results: Results) -> str:
    """A sentence for each variant that diverged."""
    labels = [standing.label for standing in results.standings if standing.diverged]
    return " ".join(f"{label} {divergence(results, label)}." for label in labels)


def perplexity_plot(results: Results, labels: Sequence[str]) -> Plot:
    """The mean curves of those variants, over the trials that did not diverge."""
    drawn = []
    for place, standing in enumerate(results.standings):
        curves = [perplexity_curve(trial) for trial in standing.finals if not trial.diverged]
        if curves and standing.label in labels:
            means = [tuple(map(statistics.fmean, zip(*at, strict=True))) for at in zip(*curves, strict=True)]
            steps, training, validation = zip(*means, strict=True)
            drawn += [Line(standing.label, place, steps, validation), Line(None, place, steps, training)]
    caption = "Perplexity in validation (solid) and in training (dashed)"
    return Plot("perplexity", caption, lines(drawn, "Step", "Perplexity"))


def speed_table(results: Results) -> Table:
    speeds = values_by_label(results, SPEED)
    first, baseline = next(iter(speeds.items()))
    rows = [["Cell", "Parameters", f"{results.plan.subject.unit.title()} a second", f"Against {first}"]]
    for arm, own in zip(results.plan.arms, speeds.values(), strict=True):
        ratios = [mine / other for mine, other in zip(own, baseline, strict=True)] if own and baseline else []
        rows.append([arm.label, f"{arm.parameters:,}", spread(own or []), spread(ratios, 3)])
    note = "The cells take turns, and only training steps are timed. It takes an otherwise idle machine."
    return Table("Training speed", rows, f"{note} {divergences(results)}".strip())
