"""What a metric returns."""

from dataclasses import dataclass, fields
from typing import Any

from gatewright import __version__
from gatewright.metrics.pairs import Pair


@dataclass(frozen=True)
class Score:
    """One metric's result. Two scores are comparable only if their signatures are equal."""

    score: float
    signature: str
    lines: list[float]
    """The score of each candidate."""
    cut: int | None = None
    """How many candidates lost text, or had a reference that did, to a model's length limit."""
    precision: float | None = None
    recall: float | None = None
    line_precisions: list[float] | None = None
    line_recalls: list[float] | None = None

    def figures(self, per_line: bool = False) -> dict[str, Any]:
        """The fields that this metric has, ready for JSON."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value
            for name, value in values.items()
            if value is not None and (per_line or not isinstance(value, list))
        }


def signature(pairs: list[Pair], lowercase: bool, **facts: object) -> str:
    """The signature of a metric that rests on a model, in sacrebleu's form."""
    from importlib.metadata import version  # Slow to import, and BLEU and chrF do without.

    counts = {len(pair.references) for pair in pairs}
    head = {"nrefs": counts.pop() if len(counts) == 1 else "var", "case": "lc" if lowercase else "mixed"}
    tail = {"transformers": version("transformers"), "version": __version__}
    return "|".join(f"{name}:{value}" for name, value in (head | facts | tail).items())
