"""A paper's claims with their verdicts: as values, as text and as a page."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any

from gatewright.study.folder import JSON, REPORT
from gatewright.study.published.paper import Claim, Findings, Paper, Table
from gatewright.study.report.page import filled
from gatewright.study.results import Results

_QUICK, _STEPS = "--quick", "--steps"


def command_of(paper: str, part: str, quick: bool, seeds: int | None, steps: int | None) -> str:
    """The command that runs one part."""
    flags = [_QUICK] * quick + [f"{flag} {n}" for flag, n in (("--seeds", seeds), (_STEPS, steps)) if n]
    return " ".join(["gatewright reproduce", paper, "--part", part, *flags, "-o", paper])


@dataclass(frozen=True, repr=False)
class Reproduction:
    """What the parts that have been run say of a paper."""

    paper: Paper
    studies: Mapping[str, Results]
    """By part."""
    missing: Mapping[str, str]
    """For each other part, why it has no results."""

    def __repr__(self) -> str:
        return f"<Reproduction of {self.paper.name}: {', '.join(self.studies)}>"

    @cached_property
    def findings(self) -> dict[str, Findings]:
        """By part. What needs no study is under the empty name."""
        found = {name: self.paper.parts[name].findings(results) for name, results in self.studies.items()}
        return {"": self.paper.apart(), **found}

    @property
    def claims(self) -> list[Claim]:
        return [claim for findings in self.findings.values() for claim in findings.claims]

    def basis(self, part: str) -> str:
        """What a part's verdicts rest on."""
        plan = self.studies[part].plan
        seeds, steps = len(plan.seeds), plan.arms[0].settings["steps"]
        spent = f"{seeds} seed{'s' * (seeds > 1)} of {steps:,} steps."
        if {_QUICK, _STEPS} & set(plan.command.split()):
            return f"{spent} That is not this part's own budget, so the verdicts say nothing of the paper."
        return f"{self.paper.parts[part].about} {spent}"

    def values(self) -> dict[str, Any]:
        """The contents of results.json."""
        found = self.findings.items()
        return {
            "paper": self.paper.name,
            "citation": self.paper.citation,
            "cautions": self.paper.cautions,
            "claims": [{"part": name or None, **asdict(c)} for name, own in found for c in own.claims],
            "tables": [{"part": name or None, **asdict(t)} for name, own in found for t in own.tables],
            "parts": {
                name: {"basis": self.basis(name), "command": results.plan.command}
                for name, results in self.studies.items()
            },
            "missing": dict(self.missing),
        }

    def plain_text(self) -> str:
        blocks = [" ".join([f"{self.paper.title} ({self.paper.citation}).", *self.paper.cautions])]
        for name, findings in self.findings.items():
            blocks += [f"Part {name}. {self.basis(name)}"] if name else []
            blocks += [_aligned(table) for table in findings.tables if not table.prose]
            blocks += [
                f"{claim.verdict.upper()}: {claim.text}\n{textwrap.indent(claim.evidence, '  ')}"
                for claim in findings.claims
            ]
        return "\n\n".join(blocks) + "\n\n"

    def files(self) -> dict[str, str]:
        """The contents of each file, by name."""
        plots = {
            f"{name}-{plot.name}.svg".lstrip("-"): plot.svg
            for name, findings in self.findings.items()
            for plot in findings.plots
        }
        page = filled(files(__package__).joinpath("report.html").read_text("utf-8"), found=self)
        return {**plots, JSON: json.dumps(self.values(), indent=2) + "\n", REPORT: page}


def _aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
    rows = [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for first, *rest in table.rows
    ]
    return "\n".join([table.title, *rows, table.note]).rstrip()
