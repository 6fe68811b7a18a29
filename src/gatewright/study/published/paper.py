"""A paper stated as data: the studies that test it, and what is read from their results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gatewright.study.design import Design, Study, Variant
from gatewright.study.problems.base import Problem
from gatewright.study.results import Results

Verdict = Literal["holds", "fails", "not shown", "untested"]
_QUICK_SEEDS = 2
_QUICK_BERTSCORE = "distilbert-base-uncased"  # the default scoring models are gigabytes to fetch


@dataclass(frozen=True)
class Claim:
    text: str
    verdict: Verdict
    evidence: str


@dataclass(frozen=True)
class Table:
    """The first row is the heading."""

    title: str
    rows: Sequence[Sequence[str]]
    note: str = ""
    prose: bool = False


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    svg: str


@dataclass(frozen=True)
class Findings:
    claims: Sequence[Claim] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()


@dataclass(frozen=True, kw_only=True)
class Part:
    """One study. As in the papers, all cells have one width and one learning rate."""

    about: str
    problem: Callable[[bool], Problem]
    """Reads the data, or less of it for a quick run."""
    variants: tuple[Variant, ...]
    settings: Mapping[str, Any]
    seeds: int
    quick_steps: int
    findings: Callable[[Results], Findings]
    metrics: tuple[str, ...] = ()
    usual: bool = True
    """Whether it runs when no part is named."""

    def study(
        self,
        quick: bool = False,
        seeds: int | None = None,
        steps: int | None = None,
        score_options: Mapping[str, Any] | None = None,
    ) -> Study:
        """The study as stated, or with another budget."""
        settings, metrics, options = dict(self.settings), self.metrics, dict(score_options or {})
        if quick:
            steps = self.quick_steps if steps is None else steps
            seeds = min(self.seeds, _QUICK_SEEDS) if seeds is None else seeds
            settings.setdefault("validations", 2)
            metrics = tuple(name for name in metrics if name != "bleurt" or "bleurt_model" in options)
            options.setdefault("bertscore_model", _QUICK_BERTSCORE)
        if steps is not None:
            settings.pop("epochs", None)
            settings["steps"] = steps
        design = Design(seeds=self.seeds if seeds is None else seeds, match="width")
        return Study(self.problem(quick), self.variants, settings, design, metrics, options)


@dataclass(frozen=True, kw_only=True)
class Paper:
    name: str
    title: str
    citation: str
    parts: Mapping[str, Part]
    choices: tuple[str, ...]
    """What the paper left open, and what was chosen."""
    cautions: tuple[str, ...] = ()
    apart: Callable[[], Findings] = Findings
    """What needs no study, and so is in every report."""
