"""What a metric returns."""

from dataclasses import dataclass, fields
from typing import Any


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
