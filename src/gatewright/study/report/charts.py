"""The report's charts, as SVG. They hold no text of the user's: a variant is a colour and a number."""

import io
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gatewright.study.records import Outcome, Point
from gatewright.study.report import wording
from gatewright.study.results import Results

# All are dark enough for white numbers, and the first six stay apart for colour-blind readers.
_COLOURS = ("#3d4a5c", "#0072b2", "#c85200", "#008566", "#b04f8b", "#94720a", "#6a4fc2", "#b3262e", "#28808f")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gatewright",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
    **dict.fromkeys(("xtick.color", "ytick.color", "axes.labelcolor"), "#4a5561"),
}
_SETTLING = 0.1  # the first share of a run, whose high losses may lie above the chart


def colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def curves(results: Results, validation: bool, by_time: bool) -> str:
    """Loss during training: a line for each variant's mean, and a faint one for each of its seeds."""

    def loss(point: Point) -> float | None:
        return (point.validation or {}).get("loss") if validation else point.loss

    lines = []
    with chart("Seconds of training" if by_time else "Step", "Loss") as (axes, drawn):
        for place, standing in enumerate(results.standings):
            style = {"color": colour(place), "linestyle": ("-", "--", ":")[place // len(_COLOURS) % 3]}
            runs = {outcome.name: _series(outcome, loss, by_time) for outcome in standing.finals}
            for outcome in standing.finals:
                if run := runs[outcome.name]:
                    end = (
                        {"marker": "x", "markevery": [-1], "alpha": 0.8}
                        if outcome.diverged
                        else {"alpha": 0.3}
                    )
                    axes.plot(*zip(*run, strict=True), linewidth=0.7, **style, **end)
            whole = [runs[outcome.name] for outcome in standing.finals if not outcome.diverged]
            mean = [tuple(map(statistics.fmean, zip(*at, strict=True))) for at in zip(*whole, strict=False)]
            if mean:
                dots = "o" if validation and len(mean) <= 20 else ""
                axes.plot(*zip(*mean, strict=True), linewidth=1.7, marker=dots, markersize=3, **style)
            lines += whole
        _scale(axes, [value for run in lines for _, value in run[int(_SETTLING * len(run)) :]])
        if results.plan.subject.chance is not None:
            axes.axhline(results.plan.subject.chance, color="#9aa3ad", linestyle=":")
        axes.set_xlim(left=0)
        return drawn()


def quality_against_speed(results: Results) -> str:
    """A numbered dot for each variant's mean, and a small one for each seed."""
    subject = results.plan.subject
    titles = f"{subject.unit.title()} a second in training", f"Test {wording.name_of(subject.measure)}"
    with chart(*titles) as (axes, drawn):
        for place, standing in enumerate(results.standings):
            for outcome, value in zip(standing.finals, standing.values, strict=True):
                if value is not None and outcome.seconds:
                    axes.plot(outcome.tokens / outcome.seconds, value, ".", color=colour(place), alpha=0.45)
            if standing.mean is not None and standing.speed:
                at = standing.speed, standing.mean
                axes.plot(*at, "o", markersize=13, color=colour(place), zorder=3 + place)
                centred = {"ha": "center", "va": "center_baseline", "zorder": 3.5 + place}
                axes.text(*at, str(place + 1), color="white", fontsize=8, weight="bold", **centred)
        axes.margins(0.12)
        axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
        return drawn()


def _series(
    outcome: Outcome, loss: Callable[[Point], float | None], by_time: bool
) -> list[tuple[float, float]]:
    found = ((point.seconds if by_time else point.step, loss(point)) for point in outcome.curve)
    return [(x, y) for x, y in found if y is not None]


def _scale(axes: Any, values: Sequence[float]) -> None:
    """Fit the runs that finished, after their first fall: the differences are small beside that."""
    if values and (low := min(values)) < (high := max(values)):
        if low > 0 and high > 20 * low:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.set_ylim(low / 1.3, high * 1.3)
        else:
            axes.set_ylim(low - 0.05 * (high - low), high + 0.08 * (high - low))


@contextmanager
def chart(
    x_title: str, y_title: str, size: tuple[float, float] | None = None
) -> Iterator[tuple[Any, Callable[[], str]]]:
    """The axes, and the function that gives the finished SVG. The user's own Matplotlib style is left out.

    With a `size` in inches, the chart makes room for its labels and can be a file of its own.
    """
    from matplotlib import rc_context, rcParamsDefault
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    def drawn() -> str:
        if axes.get_xscale() == "linear":
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        if axes.get_xlim()[1] > 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        file = io.StringIO()
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        svg = re.sub(r'(?<=<g) id="[^"]*"', "", file.getvalue())
        svg = svg[svg.index("<svg") :]
        return svg if size else re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg)

    style: Any = {name: rcParamsDefault[name] for name in rcParamsDefault if name != "backend"} | _STYLE
    with rc_context(style):
        figure = Figure(size or (4.3, 2.9), layout="constrained" if size else None)
        axes = figure.add_subplot() if size else figure.add_axes((0.15, 0.16, 0.8, 0.81))
        axes.set(xlabel=x_title, ylabel=y_title)
        yield axes, drawn
