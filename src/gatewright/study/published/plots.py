"""Plots that stand alone as SVG files, with their labels."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gatewright.study.report.charts import chart, colour

_WIDTH = 6.4  # inches
_LOG_FROM = 3  # the ratio of the highest value to the lowest


@dataclass(frozen=True)
class Line:
    """One with no label is dashed, and belongs to the labelled line of its colour."""

    label: str | None
    colour: int
    x: Sequence[float]
    y: Sequence[float]


def lines(drawn: Sequence[Line], x_title: str, y_title: str) -> str:
    with chart(x_title, y_title, (_WIDTH, 3.2)) as (axes, svg):
        for line in drawn:
            style = {"linewidth": 1.7, "label": line.label} if line.label else {"ls": "--", "linewidth": 1}
            axes.plot(line.x, line.y, color=colour(line.colour), marker="o" * (len(line.x) < 3), **style)
        if drawn:
            axes.legend(frameon=False)
        _scale(axes.set_yscale, axes.yaxis, [value for line in drawn for value in line.y])
        axes.set_xlim(left=0)
        return svg()


def dots(values: Mapping[str, Sequence[float] | None], title: str) -> str:
    """A row for each label, with a dot for the mean and a tick for each value. None has diverged."""
    with chart(title, "", (_WIDTH, 0.7 + 0.2 * len(values))) as (axes, svg):
        for row, own in enumerate(values.values()):
            if own is None:
                across = axes.get_yaxis_transform()
                axes.text(0.01, row, "diverged", color="#a8261d", va="center", transform=across)
            else:
                axes.plot(own, [row] * len(own), "|", color=colour(0), markersize=9)
                axes.plot(statistics.fmean(own), row, "o", color=colour(1), markersize=5)
        axes.set_yticks(range(len(values)), list(values))
        axes.set_ylim(len(values) - 0.5, -0.5)
        _scale(axes.set_xscale, axes.xaxis, [value for own in values.values() for value in own or ()])
        return svg()


def _scale(set_scale: Any, axis: Any, values: Sequence[float]) -> None:
    from matplotlib.ticker import LogLocator, NullLocator

    if values and 0 < _LOG_FROM * min(values) < max(values):
        set_scale("log")
        wide = max(values) > 100 * min(values)
        axis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 3, 5)))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:g}")
