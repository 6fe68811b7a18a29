"""What a study's folder keeps, format 1. A field that is added later needs a default."""

from dataclasses import dataclass, field
from typing import Any

from gatewright.models.validated import Validated, setting


@dataclass(frozen=True, kw_only=True)
class Subject(Validated):
    """What a reader of the results must know of the problem."""

    kind: str
    title: str
    facts: tuple[str, ...]
    """Sentences on the data."""
    measure: str
    """The test figure on which the verdict rests."""
    unit: str = "tokens"
    """What the training loop counts."""
    chance: float | None = None
    """The measure for a model with no memory, where that is known."""
    cautions: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    """What each final model continues or translates."""
    references: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Arm(Validated):
    """A variant with everything decided but the seed and the rate."""

    label: str
    cell: str
    settings: dict[str, Any]
    decoding: dict[str, Any]
    parameters: int
    """Those that are trained."""
    rates: tuple[float, ...]
    seconds: float
    """The estimate for one trial."""


@dataclass(frozen=True, kw_only=True)
class StudyPlan(Validated):
    """All that is decided before the first trial. It never changes."""

    request: dict[str, Any]
    """What was asked for, which a resumed study must ask for again."""
    arms: tuple[Arm, ...]
    seeds: tuple[int, ...]
    search_seed: int
    spare_rates: tuple[float, ...] = ()
    """One below and one above the search's rates, tried if a variant's best is at that end. Or none."""
    match: str
    level: float = setting(above=0, most=0.5)
    command: str
    subject: Subject


@dataclass(frozen=True, kw_only=True)
class Point(Validated):
    """A moment of training. `seconds` counts training steps alone, without validation and compilation."""

    step: int
    seconds: float
    loss: float
    validation: dict[str, float] | None = None
    sample: str | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome(Validated):
    """How a trial ended. One that diverged has no figures, and one of the search has no test figures."""

    name: str
    arm: int
    """The variant's place in the study, from 0."""
    stage: str = setting(choices=("search", "final"))
    seed: int
    rate: float
    status: str = setting(choices=("finished", "stopped early", "diverged"))
    steps: int
    tokens: int
    seconds: float
    score: float | None = None
    """The best validation's score. Lower is better."""
    validation: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)
    machine: dict[str, Any] = field(default_factory=dict)
    curve: tuple[Point, ...] = ()
    outputs: tuple[str, ...] = ()
    """One for each of the subject's prompts."""

    @property
    def diverged(self) -> bool:
        return self.status == "diverged"


@dataclass(frozen=True, kw_only=True)
class Scoring(Validated):
    """One metric of the final trials' outputs."""

    options: dict[str, Any] = field(default_factory=dict)
    signature: str = ""
    trials: dict[str, dict[str, float]] = field(default_factory=dict)
    """By trial: the score, and whatever else the metric reports."""
    unrelated: dict[str, float] = field(default_factory=dict)
    """The same for test passages that belong to other prompts."""
    failure: str | None = None
    """Why it was not measured."""
