"""A study stated as data: what to learn, which variants compete, and under what rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gatewright.errors import InputError
from gatewright.metrics import DEFAULT_METRICS, metric_names, score_settings
from gatewright.models.cell_record import CellChoice
from gatewright.models.validated import Validated, setting
from gatewright.study.problems.base import Problem

MOST_VARIANTS, MOST_RATES = 100, 20


@dataclass(frozen=True)
class Variant:
    """A cell, and what sets it apart from the study's shared settings.

    A `hidden` of its own exempts it from parameter matching, and an `lr` of its own from the search.
    """

    cell: CellChoice
    label: str | None = None
    """By default, the cell's name with its options."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """A value of None takes back a shared setting."""
    decoding: Mapping[str, Any] = field(default_factory=dict)
    """How it writes the texts that are scored: keywords of the model's `generate` or `translate`."""


@dataclass(frozen=True, kw_only=True)
class Design(Validated):
    """The rules of a comparison."""

    seeds: int = setting(3, least=1, most=1000)
    match: str = setting("parameters", choices=("parameters", "width"))
    rates: tuple[float, ...] | None = None
    """The learning rates to try. None is the settings' `lr` if they have one, and else a small search."""
    widen: bool | None = None
    """Whether all try a further rate when one's best is at an end. By default, unless `rates` are given."""
    level: float = setting(0.05, above=0, most=0.5)
    """The chance of calling any variant different from the first, if none is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rates is not None:
            numbers = all(isinstance(rate, int | float) and 0 < rate <= 1e6 for rate in self.rates)
            if not (numbers and 1 <= len(self.rates) <= MOST_RATES):
                raise InputError(f"rates cannot be {self.rates}. Give 1 to {MOST_RATES} numbers above 0.")
            object.__setattr__(self, "rates", tuple(sorted(set(map(float, self.rates)))))


@dataclass(frozen=True)
class Study:
    """The first variant is the baseline: the others are sized to it and judged against it."""

    problem: Problem
    variants: tuple[Variant, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the problem's settings, shared by all variants. A budget is that of one trial."""
    design: Design = field(default_factory=Design)
    metrics: tuple[str, ...] = DEFAULT_METRICS
    """What scores the texts that the models write. These may change when a study is run again."""
    score_options: Mapping[str, Any] = field(default_factory=dict)
    """Further keywords of `gatewright.score`."""

    def __post_init__(self) -> None:
        # A wrong name is refused now, and not after hours of training.
        object.__setattr__(self, "metrics", tuple(metric_names(self.metrics)) if self.metrics else ())
        score_settings(self.score_options)
        if not 1 <= len(self.variants) <= MOST_VARIANTS:
            raise InputError(f"A study cannot have {len(self.variants)} cells. Give 2 to {MOST_VARIANTS}.")
        for variant in self.variants:
            for name in variant.settings.keys() & {"cell", "seed", "minutes", "revisions"}:
                raise InputError(f"One variant cannot set {name}. Leave it out of the variant's settings.")
        if self.settings.get("revisions"):
            raise InputError(
                "A study gives every trial one plan of steps. Remove revisions from the settings."
            )
