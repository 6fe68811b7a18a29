"""Flags over a settings file over a preset, and under them all what a fine-tuned model fixes."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from gatewright.errors import InputError
from gatewright.text import Tokenizer, read_file
from gatewright.training.presets import PRESETS
from gatewright.training.settings import BUDGETS, Settings

_ONLY_FOR_NEW = ("min_count", "vocabulary", "vectors", "init_range")


def gather(
    kind: type[Settings],
    flags: Mapping[str, Any],
    file: str | PathLike[str] | None = None,
    preset: str | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """The settings that the user gave, checked. None counts as not given. The cell stays as it was passed."""
    flags = _present(flags)
    written = _read(Path(file).expanduser(), flags.get("encoding")) if file is not None else {}
    named = written.pop("preset", None)
    preset = named if preset is None else preset
    if preset is not None and not (isinstance(preset, str) and preset in PRESETS):
        raise InputError(f"There is no preset called {preset!r}. Choose from {', '.join(PRESETS)}.")
    if file is not None and "cell" not in flags and ".py:" in str(written.get("cell")).lower():
        if not trust_code:
            raise InputError(f"{file} runs the code of {written['cell']!r}. Read it, then pass --trust-code.")
        written["cell"] = str(Path(file).expanduser().parent / written["cell"])
    given: dict[str, Any] = {}
    for layer in (PRESETS[preset] if preset else {}, written, flags):
        if layer.keys() & set(BUDGETS):
            given = {name: value for name, value in given.items() if name not in (*BUDGETS, "revisions")}
        given |= layer
    cell = {"cell": given.pop("cell")} if "cell" in flags else {}
    checked = kind.from_mapping(given)
    return {name: getattr(checked, name) for name in given} | cell


def inherit(
    given: Mapping[str, Any], architecture: Any, shape: Iterable[str], tokenizer: Tokenizer
) -> dict[str, Any]:
    """The settings for fine-tuning a model. Its tokens and the fields named in `shape` cannot change."""
    fixed = {name: getattr(architecture, name) for name in shape}
    fixed |= {"tokens": tokenizer.kind, "lower": tokenizer.lowercase}
    for name, value in given.items():
        if name in _ONLY_FOR_NEW or fixed.get(name, value) != value:
            raise InputError(
                f"Fine-tuning keeps the model's tokens and weights, so {name} is fixed. Leave it out."
            )
    return {"zoneout": architecture.zoneout, **given, **fixed}


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.replace("-", "_"): str(value) if isinstance(value, PathLike) else value
        for name, value in values.items()
        if value is not None
    }


def _read(path: Path, encoding: str | None) -> dict[str, Any]:
    text, is_json = read_file(path, encoding), path.suffix.lower() == ".json"
    try:
        values = json.loads(text) if is_json else tomllib.loads(text)
    except ValueError as error:
        raise InputError(
            f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}. Correct it."
        ) from None
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings. Write an object of names and values.")
    return _present(values)
