"""Words the command that repeats a study, with every choice spelled out."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import Any

from gatewright.metrics import DEFAULT_METRICS
from gatewright.study.design import Study, Variant
from gatewright.study.planning import spare_rates
from gatewright.study.problems.base import values_of
from gatewright.text import names_dataset
from gatewright.training.settings import Settings

_FOLDER = "study-again"
_SCORE_FLAGS = {"bertscore_model", "bleurt_model"}


def repeating_command(
    study: Study, data: Mapping[str, Any], shared: Settings, rates: tuple[float, ...]
) -> str:
    """A shell command if the study can be given as one, and else a call in Python."""
    data = {name: _names(value) for name, value in data.items() if value is not None}
    design = study.design
    rules = {"seeds": design.seeds, "match": design.match, "rates": list(rates), "level": design.level}
    if spare_rates(study, rates):
        rules["widen"] = True
    if study.metrics != DEFAULT_METRICS:
        rules["metrics"] = list(study.metrics)
    values = rules | _spelled_out(study, shared)
    cells = [variant.cell for variant in study.variants]
    plain = all(isinstance(v.cell, str) and v == Variant(v.cell) for v in study.variants)
    if plain and ... not in data.values() and study.score_options.keys() <= _SCORE_FLAGS:
        words = [*data.pop("text", [])]
        for name, value in data.items():
            words += [
                word
                for entry in (value if isinstance(value, list) else [value])
                for word in (f"--{name}", entry)
            ]
        for name, value in {"cells": cells, **values, **study.score_options}.items():
            words += _flag("metric" if name == "metrics" else name, value)
        return shlex.join(["gatewright", "compare", *map(str, words), "-o", _FOLDER])
    arguments = {name: "..." if value is ... else repr(_alone(value)) for name, value in data.items()}
    arguments |= {"out": repr(_FOLDER), "cells": f"[{', '.join(map(_variant_text, study.variants))}]"}
    if study.score_options:
        values["score_options"] = dict(study.score_options)
    arguments |= {name: repr(value) for name, value in values.items()}
    return f"gw.compare({', '.join(f'{name}={value}' for name, value in arguments.items())})"


def _spelled_out(study: Study, shared: Settings) -> dict[str, Any]:
    """Settings that give `shared` on any machine, whatever its speed."""
    chosen = {name: value for name, value in values_of(shared).items() if name not in ("lr", "cell")}
    defaults = {field.name: field.default for field in fields(shared)}
    values = {name: value for name, value in chosen.items() if value != defaults[name]}
    again = study.problem.settle(values)
    values |= {name: value for name, value in chosen.items() if value != getattr(again, name)}
    if "epochs" in study.settings:  # Variants with other batches or tokens count them in other steps.
        values = {name: value for name, value in values.items() if name != "steps"}
        values["epochs"] = study.settings["epochs"]
    return values


def _names(source: Any) -> Any:
    """The files or the data set behind an argument, or an ellipsis if it is the data itself."""
    if isinstance(source, int):
        return source
    if isinstance(source, str | PathLike):
        source = [source]
    elif not isinstance(source, list | tuple) or not all(
        isinstance(entry, PathLike) or names_dataset(entry) or _is_file(entry) for entry in source
    ):
        return ...
    return [f"./{name}" if name.startswith("-") else name for name in map(str, source)]


def _is_file(entry: object) -> bool:
    return isinstance(entry, str) and os.path.exists(entry)  # noqa: PTH110 (never raises)


def _alone(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _flag(name: str, value: Any) -> list[str]:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    return [f"--{name}", ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]


def _variant_text(variant: Variant) -> str:
    cell = variant.cell
    text = (
        repr(cell) if isinstance(cell, str) else cell.__name__ if isinstance(cell, type) else repr(cell.name)
    )
    if variant == Variant(cell):
        return text
    return f"Variant({text}, {variant.label!r}, {dict(variant.settings)}, {dict(variant.decoding)})"
