"""Rows and columns of CSV, TSV and JSON Lines files, as people export them."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from gatewright.errors import InputError
from gatewright.text.reader import MAX_LINE_CHARACTERS, normalize, read_lines

Row = tuple[int, list[str]]  # A line number and the cells.

_DELIMITERS = "\t,;|"
_HEAD_LINES = 100
_JSON_LINES = (".jsonl", ".ndjson", ".json")


def is_table(path: Path) -> bool:
    return _suffix(path) in (".csv", ".tsv", ".jsonl", ".ndjson")


def read_rows(path: str | PathLike[str], encoding: str | None = None) -> Iterator[list[str]]:
    """The rows of a CSV or TSV file, from its header or first record on. Empty rows are left out."""
    return (cells for _, cells in _body(Path(path), encoding))


def read_column(path: Path, column: str | int | None, encoding: str | None = None) -> Iterator[str]:
    """The entries under a name or, in a table with no header, in a column counted from 1."""
    if _suffix(path) in _JSON_LINES:
        yield from _read_field(path, column, encoding)
        return
    if found := _find_header(path, str(column), encoding) if column is not None else None:
        delimiter, line, header = found
        index = _folded(header).index(_folded([str(column)])[0])
        rows = (row for row in _rows(path, delimiter, encoding) if row[0] > line)
    else:
        body = _body(path, encoding)
        if (first := next(body, None)) is None:
            return
        header = first[1]
        if not (str(column).isdecimal() and 1 <= int(str(column)) <= len(header)):
            raise _no_column(path, column, header)
        index, rows = int(str(column)) - 1, (row for row in chain([first], body))
    for line, cells in rows:
        if any(_folded(cells[len(header) :])):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells where the first row has {len(header)}: "
                "put quotes around text that holds the separator"
            )
        if index < len(cells) and cells[index].strip():
            yield cells[index].strip()


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _folded(cells: list[str]) -> list[str]:
    return [normalize(cell).strip().casefold() for cell in cells]


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _no_column(path: Path, column: str | int | None, names: Iterable[str]) -> InputError:
    cause = "is a table" if column is None else f"has no column {column!r}"
    shown = ", ".join(repr(name[:30]) for name in islice(names, 12))
    return InputError(f"{path} {cause}: choose its text with --column (the first row has {shown})")


def _parse(lines: Iterable[str], delimiter: str, quoted: bool = True, strict: bool = False) -> Iterator[Row]:
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != "\t",
        strict=strict,
    )
    while True:
        line = reader.line_num + 1
        limit = csv.field_size_limit(MAX_LINE_CHARACTERS)  # The limit is the whole process's: put it back.
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise csv.Error(f"line {line}: {error}") from None
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        if "".join(cells).strip() and not (line == 1 and cells[0].startswith("sep=")):
            yield line, cells


def _rows(path: Path, delimiter: str, encoding: str | None) -> Iterator[Row]:
    quoted = delimiter != "\t" or _quotes_pair_up(path, encoding)
    try:
        yield from _parse(map(_trimmed, read_lines(path, encoding)), delimiter, quoted, strict=True)
    except csv.Error as error:
        raise InputError(f"{path}, {error}: close the quote, and double any quote inside a cell") from None


def _trimmed(line: str) -> str:
    """Spaces after a row's closing quote mean nothing, but a strict parser refuses them."""
    return line.rstrip(" ")


def _quotes_pair_up(path: Path, encoding: str | None) -> bool:
    """Spreadsheets quote the cells of a TSV file; in corpora a quote is just a character."""
    try:
        for _ in _parse(read_lines(path, encoding), "\t", strict=True):
            pass
    except csv.Error:
        return False
    return True


def _heads(path: Path, encoding: str | None) -> dict[str, list[Row]]:
    """The first rows under each delimiter that the file may have."""
    lines = list(islice(read_lines(path, encoding), _HEAD_LINES))
    delimiters = "\t" if _suffix(path) == ".tsv" and any("\t" in line for line in lines) else _DELIMITERS
    return {delimiter: list(_parse(lines, delimiter)) for delimiter in delimiters}


def _find_header(path: Path, name: str, encoding: str | None) -> tuple[str, int, list[str]] | None:
    """Delimiter, line and cells of the first row that holds the name. A title, being one cell, comes last."""
    wanted = _folded([name])[0]
    matches = [
        (delimiter, line, cells)
        for delimiter, rows in _heads(path, encoding).items()
        for line, cells in rows
        if wanted in _folded(cells)
    ]
    if not matches or (name.isdecimal() and len(name) < 3):  # "2" is a position; "2024" may be a name.
        return None
    plain = "\t" if _suffix(path) == ".tsv" else ","
    return max(matches, key=lambda m: (_filled(m[2]) > 1, -m[1], _filled(m[2]), m[0] == plain))


def _body(path: Path, encoding: str | None) -> Iterator[Row]:
    """Rows under the delimiter that splits most of them alike, without the title rows above the table."""
    best, delimiter = 0.5, "\t" if _suffix(path) == ".tsv" else ","
    several_columns = False
    for candidate, rows in _heads(path, encoding).items():
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        agreement = max(widths.values(), default=0) / max(len(rows), 1)
        if agreement > best or (agreement == best and not several_columns):
            best, delimiter, several_columns = agreement, candidate, True
    rows_left = _rows(path, delimiter, encoding)
    head = list(islice(rows_left, _HEAD_LINES))
    start = next((index for index, (_, cells) in enumerate(head) if _filled(cells) > 1), 0)
    yield from chain(head[start if several_columns else 0 :], rows_left)


def _read_field(path: Path, column: str | int | None, encoding: str | None) -> Iterator[str]:
    keys: dict[str, None] = {}
    found = False
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{path}, line {number} is not a JSON object: give JSON Lines, one object a line"
            )
        if not found:
            keys.update(dict.fromkeys(record))
            found = str(column) in record
        if column is None:
            break
        value = record.get(str(column))
        if isinstance(value, str):
            yield value
        elif value is not None:
            raise InputError(f"{path}, line {number}: {column!r} is not text: choose another --column")
    if keys and not (found and column is not None):
        raise _no_column(path, column, keys)
