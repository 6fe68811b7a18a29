"""The results as tables: for a terminal, LaTeX, a spreadsheet and a program."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from gatewright.metrics import METRICS
from gatewright.study.folder import FORMAT
from gatewright.study.records import Outcome
from gatewright.study.report import wording
from gatewright.study.report.wording import number
from gatewright.study.results import Results, Standing, mean_of

_LATEX = str.maketrans(
    {special: f"\\{special}" for special in "&%$#_{}"}
    | {special: f"{{{special}}}" for special in "[]*"}  # after a row's end, these would be its options
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def summary(results: Results) -> list[list[str]]:
    """The heading, then a row of text for each variant."""
    subject = results.plan.subject
    heading = ["Cell", "Width", "Parameters", "Rate", f"Test {wording.name_of(subject.measure)}"]
    rows = [[*heading, f"Difference ({wording.confidence(results)})", f"{subject.unit.title()}/s", "Verdict"]]
    for standing in results.standings:
        spread = "" if standing.deviation is None else f" ± {number(standing.deviation, 2)}"
        diverged = f"diverged ({standing.diverged} of {len(standing.finals)})"
        rows.append(
            [
                standing.label,
                f"{standing.arm.settings['hidden']:,}",
                f"{standing.arm.parameters:,}",
                f"{standing.rate:g}",
                number(standing.mean) + spread,
                difference_text(standing),
                number(standing.speed and float(f"{standing.speed:.3g}"), 3),
                diverged if standing.diverged else standing.finding,
            ]
        )
    return rows


def difference_text(standing: Standing) -> str:
    if standing.difference is None:
        return "-"
    bounds = astuple(standing.difference)
    mean, low, high = (number(value, 3, "+", like=max(bounds, key=abs)) for value in bounds)
    return f"{mean} ({low} to {high})"


def plain_text(results: Results) -> str:
    """The table in aligned columns, then the verdict."""
    rows = summary(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, middle, widths[1:]), verdict])
        for label, *middle, verdict in rows
    ]
    return "\n".join([*lines, "", results.verdict, *wording.cautions(results), ""])


def latex(results: Results) -> str:
    """A tabular that needs no package."""
    heading, *rows = (" & ".join(text.translate(_LATEX) for text in row) + r" \\" for row in summary(results))
    lines = [r"\begin{tabular}{lrrrrrrl}", r"\hline", heading, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def values(results: Results) -> dict[str, Any]:
    """The contents of results.json."""
    plan = results.plan
    scored = {
        name: {"measured": False, "reason": "not asked for"} for name in METRICS if plan.subject.references
    }
    for name, scoring in results.scores.items():
        found = {"signature": scoring.signature, "unrelated": scoring.unrelated}
        scored[name] = {
            "measured": not scoring.failure,
            **({"reason": scoring.failure} if scoring.failure else found),
        }
    return {
        "format": FORMAT,
        "verdict": results.verdict,
        "cautions": wording.cautions(results),
        "task": plan.subject.kind,
        "measure": plan.subject.measure,
        "unit": plan.subject.unit,
        "level": plan.level,
        "seeds": plan.seeds,
        "command": plan.command,
        "cells": [
            _cell_row(results, standing) | {"values": standing.values, "settings": standing.arm.settings}
            for standing in results.standings
        ],
        "metrics": scored,
        "trials": [_trial_row(results, outcome) for outcome in results.outcomes],
    }


def json_text(results: Results) -> str:
    return json.dumps(values(results), indent=2, allow_nan=False) + "\n"


def summary_csv(results: Results) -> str:
    return _csv([_cell_row(results, standing) for standing in results.standings])


def trials_csv(results: Results) -> str:
    return _csv([_trial_row(results, outcome) for outcome in results.outcomes])


def _cell_row(results: Results, standing: Standing) -> dict[str, Any]:
    difference = standing.difference
    return {
        "label": standing.label,
        "cell": standing.arm.cell,
        "hidden": standing.arm.settings["hidden"],
        "parameters": standing.arm.parameters,
        "rate": standing.rate,
        "steps": standing.arm.settings["steps"],
        "seeds": len(standing.finals),
        "diverged": standing.diverged,
        "measure": results.plan.subject.measure,
        "mean": standing.mean,
        "deviation": standing.deviation,
        "difference": difference and difference.mean,
        "low": difference and difference.low,
        "high": difference and difference.high,
        "verdict": standing.finding,
        "seconds": standing.seconds,
        "speed": standing.speed,
        **{
            name: mean_of(results.figure(trial, name) for trial in standing.finals)
            for name in results.measures
        },
    }


def _trial_row(results: Results, outcome: Outcome) -> dict[str, Any]:
    own = ("stage", "seed", "rate", "status", "steps", "tokens", "seconds")
    return {
        "label": results.plan.arms[outcome.arm].label,
        **{name: getattr(outcome, name) for name in own},
        **{f"validation_{name}": value for name, value in outcome.validation.items() if name != "tokens"},
        **{f"test_{name}": results.figure(outcome, name) for name in results.measures},
    }


def _csv(rows: Sequence[Mapping[str, Any]]) -> str:
    file = io.StringIO()
    writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return file.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula. Negative numbers stay numbers."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
