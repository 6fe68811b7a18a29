"""From what a user types, or passes, to a cell class with its options."""

import difflib
import hashlib
import inspect
import re
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from gatewright.cells.base import Cell
from gatewright.cells.options import PLACE, check_options, format_options, parse_options
from gatewright.cells.registry import BUILT_IN
from gatewright.errors import InputError

_TEXT = re.compile(
    r"(?P<label>(?:(?P<file>.+?\.(?i:py)):)?(?P<name>[\w-]+))\s*(?:\((?P<options>.*)\))?", re.DOTALL
)


@dataclass(frozen=True)
class CellSpec:
    """A cell class with its options: all that is needed to build it, but for the sizes."""

    cell: type[Cell]
    options: dict[str, Any] = field(hash=False)
    name: str
    """Canonical text, such as 'elstm(activation=relu)'."""
    source: Path | None = None
    """The file, if the cell was named as FILE.py:CLASS."""
    code: bytes | None = field(default=None, compare=False, repr=False)
    """What that file held when it was run."""

    def build(self, input_size: int, hidden_size: int, layer: int = 0, num_layers: int = 1) -> Cell:
        """A new cell for this place in a stack."""
        named = inspect.signature(self.cell).parameters
        place = {key: value for key, value in zip(PLACE, (layer, num_layers), strict=True) if key in named}
        return self.cell(input_size, hidden_size, **place, **self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process cannot import a user's file by its module's name, and may not have the file.
        if self.source is None:
            return CellSpec, (self.cell, self.options, self.name)
        return _reload, (self.source, self.code, self.options, self.name)


def _reload(source: Path, code: bytes, options: dict[str, Any], name: str) -> CellSpec:
    match = _TEXT.fullmatch(name)
    assert match
    return CellSpec(_load_class(source, code, match["name"]), options, name, source, code)


def resolve(cell: str | type[Cell] | CellSpec, /, **options: Any) -> CellSpec:
    """Look up a class, a built-in name, 'name(key=value, ...)' or 'FILE.py:CLASS(key=value, ...)'.

    Keywords override the options in the text. A file is run as Python, as importing it would.
    """
    source = code = None
    if isinstance(cell, CellSpec):
        found, source, code, options = cell.cell, cell.source, cell.code, cell.options | options
        label = cell.name.removesuffix(f"({format_options(cell.options)})")
    elif isinstance(cell, str):
        match = _TEXT.fullmatch(cell.strip())
        if match is None:
            raise InputError(f"Cannot read the cell {cell!r}. Write NAME, NAME(key=value) or FILE.py:CLASS.")
        label, options = match["label"], parse_options(match["options"] or "") | options
        if match["file"]:
            source = Path(match["file"]).expanduser().resolve()
            code = _read(source)
            found = _load_class(source, code, match["name"])
        else:
            found = _built_in(label)
    elif _is_cell(cell):
        found = cell
        label = next((name for name, known in BUILT_IN.items() if known is cell), cell.__name__)
    else:
        what = cell.__name__ if isinstance(cell, type) else f"An instance of {type(cell).__name__}"
        raise InputError(f"{what} is not a cell class. Pass a subclass of gatewright.Cell, or a cell's name.")
    check_options(label, found, options)
    name = f"{label}({format_options(options)})" if options else label
    return CellSpec(found, options, name, source, code)


def _is_cell(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Cell) and value is not Cell


def _built_in(name: str) -> type[Cell]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    close = difflib.get_close_matches(name.lower(), BUILT_IN)
    remedy = f"Did you mean {' or '.join(close)}?" if close else "`gatewright cells` lists the names."
    raise InputError(f"There is no cell called {name!r}. {remedy}")


def _load_class(path: Path, code: bytes, name: str) -> type[Cell]:
    members = vars(_load_module(path, code))
    if name not in members:
        cells = [key for key, value in members.items() if _is_cell(value)]
        remedy = (
            f"Its cells are {', '.join(cells)}." if cells else "Define it as a subclass of gatewright.Cell."
        )
        raise InputError(f"{path} has no class {name}. {remedy}")
    if not _is_cell(members[name]):
        raise InputError(f"{name} in {path} is not a cell. Make it a subclass of gatewright.Cell.")
    return members[name]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the cell's file {path}: {error.strerror}. Check the path.") from None


def _load_module(path: Path, code: bytes) -> ModuleType:
    # Named by path and content: an edited file is run again, and its old classes can still be pickled.
    name = "_gatewright_cell_" + hashlib.sha256(bytes(path) + b"\0" + code).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(code, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
            where = f", line {lines[-1]}," if lines else ""
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise InputError(f"{path}{where} fails to import ({cause}). Correct the file.") from error
    return sys.modules[name]
