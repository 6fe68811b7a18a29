"""Dataclasses whose fields carry their own help text and limits."""

import difflib
import math
import operator
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Self, get_args, get_origin

from gatewright.errors import InputError

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "a table"}
_HOLDS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le, "below": operator.lt}


def setting(
    default: Any = MISSING,
    help: str = "",
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    choices: Collection[str] = (),
    group: str = "",
) -> Any:
    """A field with limits. One that has help text is also a flag of the command line."""
    limits = {"at least": least, "above": above, "at most": most, "below": below}
    limits = {word: bound for word, bound in limits.items() if bound is not None}
    metadata = {"help": help, "limits": limits, "choices": tuple(choices), "group": group}
    return field(default=default, metadata=metadata)


def kinds_of(entry: Field) -> tuple[type, ...]:
    """The types that a field admits."""
    members = get_args(entry.type) if isinstance(entry.type, UnionType) else (entry.type,)
    return tuple(get_origin(member) or member for member in members)


@dataclass(frozen=True, kw_only=True)
class Validated:
    """Checks the type and the limits of every field."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            object.__setattr__(self, entry.name, _checked(entry, getattr(self, entry.name)))

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Like the constructor, but a wrong or missing name is the user's mistake and not a TypeError."""
        names = [entry.name for entry in fields(cls)]
        for name in values:
            if name not in names:
                close = difflib.get_close_matches(name, names, 1)
                remedy = f"Did you mean {close[0]}?" if close else "Remove it."
                raise InputError(f"There is no setting called {name!r}. {remedy}")
        for entry in fields(cls):
            if entry.name not in values and entry.default is entry.default_factory is MISSING:
                raise InputError(f"The setting {entry.name} is missing. Give it a value.")
        return cls(**values)


def _checked(entry: Field, value: Any) -> Any:
    kinds = kinds_of(entry)
    if value is None and NoneType in kinds:
        return None
    limits, choices = entry.metadata.get("limits", {}), entry.metadata.get("choices", ())
    given = value
    if not isinstance(value, bool):
        if int in kinds and (
            isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
        ):
            value = int(value)
        elif float in kinds and isinstance(value, Real):
            with suppress(OverflowError):
                value = float(value)
        elif tuple in kinds and isinstance(value, list):
            value = tuple(value)
    if (
        type(value) in kinds
        and (not isinstance(value, float) or math.isfinite(value))
        and (not choices or value in choices)
        and all(_HOLDS[word](value, bound) for word, bound in limits.items())
    ):
        return value
    wanted = f"one of {', '.join(choices)}" if choices else _WORDS.get(kinds[0], "a list")
    bounds = " and ".join(f"{word} {bound:,}" for word, bound in limits.items())
    raise InputError(f"{entry.name} cannot be {given!r}. Give {wanted}{', ' + bounds if bounds else ''}.")
