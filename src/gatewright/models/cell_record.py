"""How a saved model names its cell, and keeps the source of a user's own."""

import inspect
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gatewright.cells import BUILT_IN, Cell, CellSpec, cell_options, resolve
from gatewright.errors import InputError
from gatewright.models.excerpt import needed_for
from gatewright.models.validated import Validated

SOURCE_FILE = "cell_source.py"

CellChoice = str | type[Cell] | CellSpec


@dataclass(frozen=True, kw_only=True)
class CellRecord(Validated):
    """`name` is a built-in cell's, or else the name of the user's class."""

    name: str
    built_in: bool
    options: dict[str, Any]

    @classmethod
    def of(cls, spec: CellSpec) -> "CellRecord":
        """Defaults are spelled out, so that a later change to them cannot alter the model."""
        options = {name: option.default for name, option in cell_options(spec.cell).items()}
        options = {name: value for name, value in options.items() if _is_plain(value)} | spec.options
        for name, value in options.items():
            if not _is_plain(value):
                raise InputError(f"The cell option {name} cannot be saved. Give a number, text or a tuple.")
        label = next((name for name, known in BUILT_IN.items() if known is spec.cell), None)
        return cls(
            name=label or spec.cell.__name__, built_in=bool(label), options=json.loads(json.dumps(options))
        )

    @property
    def saved_options(self) -> dict[str, Any]:
        """The options as the constructor gets them: JSON's lists become tuples."""
        return {name: _with_tuples(value) for name, value in self.options.items()}

    def resolve(self, folder: Path, cell: CellChoice | None, trust_code: bool) -> CellSpec:
        """The cell itself. The folder's source runs only with `trust_code`, and if no `cell` is given."""
        options = self.saved_options
        if cell is not None:
            given = resolve(cell)
            spec = (
                resolve(given, **(options | given.options))
                if CellRecord.of(given).name == self.name
                else given
            )
            if CellRecord.of(spec) != self:
                raise InputError(
                    f"{folder} was not made with the cell {given.name}. Pass the same {self.name}."
                )
            return spec
        if self.built_in:
            if self.name not in BUILT_IN:
                raise InputError(f"{folder} needs the cell {self.name!r}, which this version lacks. Upgrade.")
            return resolve(BUILT_IN[self.name], **options)
        source = folder / SOURCE_FILE
        if not source.is_file() or not self.name.isidentifier():
            raise InputError(
                f"{folder} lacks the source of its cell {self.name!r}. Pass the class as `cell`."
            )
        if not trust_code:
            raise InputError(f"This model runs the code in {source}. Read that file, then pass --trust-code.")
        return resolve(f"{source}:{self.name}", **options)


def source_of(spec: CellSpec) -> bytes | None:
    """The code to keep with a model. None for a built-in cell, and for a class that is in no file."""
    if spec.source is not None:
        return spec.code
    module = sys.modules.get(spec.cell.__module__)
    if (
        spec.cell in BUILT_IN.values()
        or module is None
        or getattr(module, spec.cell.__name__, None) is not spec.cell
    ):
        return None
    try:
        text = inspect.getsource(module)
    except (OSError, TypeError):
        return None
    return needed_for(spec.cell.__name__, text).encode() or None


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
