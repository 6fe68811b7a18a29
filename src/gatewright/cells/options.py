"""A cell's options: read from text, written as text, and checked against its constructor."""

import ast
import inspect
import re
import types
import typing
from collections.abc import Mapping
from keyword import iskeyword
from numbers import Integral, Real
from typing import Any, Literal

from gatewright.cells.base import Cell
from gatewright.errors import InputError

PLACE = ("layer", "num_layers")
_WORD = re.compile(r"[^\W\d][\w-]*")
_CONSTANTS = {"true": True, "false": False, "none": None}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "none"}


def parse_options(text: str) -> dict[str, Any]:
    """Read 'key=value, ...'. Values are Python literals or bare words; nothing is run."""
    source = f"options({text})"
    mistake = InputError(f"Cannot read the cell options ({text}). Write them as (key=value, key=value).")
    try:
        call = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError):
        raise mistake from None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise mistake
    options = {}
    for keyword in call.keywords:
        if keyword.arg is None:
            raise mistake
        if keyword.arg in options:
            raise InputError(f"The cell option {keyword.arg} is given twice. Give it once.")
        options[keyword.arg] = _parse_value(keyword.arg, ast.get_source_segment(source, keyword.value) or "")
    return options


def _parse_value(key: str, text: str) -> Any:
    if _WORD.fullmatch(text):
        return _CONSTANTS.get(text.lower(), text)
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, ValueError):
        raise InputError(f"Cannot read {key}={text}. Give a number, a word or a Python literal.") from None


def format_options(options: Mapping[str, Any]) -> str:
    """The text that `parse_options` reads back, in the order of the alphabet."""

    def spell(value: Any) -> str:
        bare = isinstance(value, str) and value.isidentifier() and value.lower() not in _CONSTANTS
        return value if bare and not iskeyword(value) else repr(value)

    return ", ".join(f"{key}={spell(options[key])}" for key in sorted(options))


def cell_options(cell: type[Cell]) -> dict[str, inspect.Parameter]:
    """What a constructor takes besides the two sizes and its place in the stack."""
    after_sizes = list(inspect.signature(cell).parameters.values())[2:]
    variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {p.name: p for p in after_sizes if p.name not in PLACE and p.kind not in variable}


def check_options(label: str, cell: type[Cell], options: Mapping[str, Any]) -> None:
    """Refuse options that the constructor does not take, lacks, or annotates with another type."""
    signature = inspect.signature(cell)
    try:
        signature.bind_partial(1, 1)
    except TypeError:
        raise InputError(
            f"{label} takes no sizes. Start its constructor with input_size, hidden_size."
        ) from None
    known = cell_options(cell)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    for key, value in options.items():
        if key in known:
            if not _fits(value, known[key].annotation):
                wanted = _describe(known[key].annotation)
                raise InputError(f"{label} cannot take {key}={value!r}. Give {wanted}.")
        elif key in signature.parameters or not takes_any:
            remedy = f"Its options are {', '.join(known)}." if known else "It takes none."
            raise InputError(f"{label} has no option {key!r}. {remedy}")
    for key, parameter in known.items():
        if parameter.default is parameter.empty and key not in options:
            raise InputError(f"{label} needs the option {key}. Write {label}({key}=VALUE).")


def _fits(value: Any, annotation: Any) -> bool:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, member) for member in members)
    if origin is Literal:
        return value in members
    if annotation in (int, float):
        return isinstance(value, Integral if annotation is int else Real) and not isinstance(value, bool)
    return not isinstance(annotation, type) or annotation not in _KINDS or isinstance(value, annotation)


def _describe(annotation: Any) -> str:
    members = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return "one of " + ", ".join(map(str, members))
    return " or ".join(map(_describe, members)) if members else _KINDS[annotation]


def require(holds: bool, option: str, value: object, wanted: str) -> None:
    """For constructors: refuse an option's value, saying what is wanted."""
    if not holds:
        raise InputError(f"The cell cannot take {option}={value!r}. Give {wanted}.")
