"""Rows and columns of CSV, TSV and JSON Lines files, as people export them."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from gatewright.errors import InputError
from gatewright.text.corpus import Text
from gatewright.text.limits import MAX_LINE_CHARACTERS
from gatewright.text.reader import normalize, read_blocks, read_lines

Row = tuple[int, list[str]]  # A line number and the cells.

# Where two fit alike, the earlier wins: commas are common in text and in numbers.
_DELIMITERS = "\t;,|"
_HEAD_LINES = 100


def is_table(path: Path) -> bool:
    return _suffix(path) in (".csv", ".tsv", ".jsonl", ".ndjson")


def is_json(path: Path) -> bool:
    return _suffix(path) in (".jsonl", ".ndjson", ".json")


def read_rows(path: str | PathLike[str], encoding: str | None = None) -> Iterator[list[str]]:
    """The rows of a CSV or TSV file, from its header or first record on. Empty rows are left out."""
    return (cells for _, cells in _Table(Path(path), encoding).body())


def read_sentences(path: str | PathLike[str], encoding: str | None = None) -> list[str]:
    """The lines of a file that has one text a line. A table would pass for one, and give wrong results."""
    path = Path(path)
    if is_table(path) and (is_json(path) or _Table(path, encoding).delimiter):
        raise InputError(f"{path} is a table: save its column of text as a .txt file, one text a line")
    return list(read_lines(path, encoding))


def read_column(path: Path, column: str | int | None, encoding: str | None = None) -> Iterator[str]:
    """The entries under a name or, in a table with no header, in a column counted from 1."""
    if is_json(path):
        yield from _read_field(path, column, encoding)
        return
    table = _Table(path, encoding)
    if found := table.find_header(str(column)) if column is not None else None:
        delimiter, line, header = found
        index = _folded(header).index(_folded([str(column)])[0])
        rows = (row for row in table.rows(delimiter) if row[0] > line)
    else:
        body = table.body()
        if (first := next(body, None)) is None:
            return
        header = first[1]
        if not (str(column).isdecimal() and 1 <= int(str(column)) <= len(header)):
            raise _no_column(path, column, header)
        index, rows = int(str(column)) - 1, (row for row in chain([first], body))
    for line, cells in rows:
        if len(cells) > len(header) and _filled(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells where the first row has {len(header)}: "
                "put quotes around text that holds the separator"
            )
        if index < len(cells) and (entry := cells[index].strip()):
            yield entry


class _Table:
    """A file of separated values, whose separator is not known."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        self._usual = "\t" if _suffix(path) == ".tsv" else ","
        # The file is read several times, which a pipe does not allow.
        self._lines = (
            partial(read_lines, path, encoding)
            if path.is_file()
            else Text.from_blocks(read_blocks(path, encoding)).lines
        )

    @cached_property
    def _heads(self) -> dict[str, list[Row]]:
        """The first rows under each delimiter that the file may have."""
        lines = list(islice(self._lines(), _HEAD_LINES))
        tabbed = self._usual == "\t" and any("\t" in line for line in lines)
        return {delimiter: list(_parse(lines, delimiter)) for delimiter in ("\t" if tabbed else _DELIMITERS)}

    @cached_property
    def delimiter(self) -> str | None:
        """The one that splits most rows alike, or None if there is one column."""

        def agreement(delimiter: str) -> float:
            rows = self._heads[delimiter]
            widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
            return max(widths.values(), default=0) / max(len(rows), 1)

        best = max(self._heads, key=agreement)
        return best if agreement(best) >= 0.5 else None

    def find_header(self, name: str) -> tuple[str, int, list[str]] | None:
        """Delimiter, line and cells of the first row with the name. A title, of one cell, comes last."""
        wanted = _folded([name])[0]
        matches = [
            (delimiter, line, cells)
            for delimiter, rows in self._heads.items()
            for line, cells in rows
            if wanted in _folded(cells)
        ]
        if not matches or (name.isdecimal() and len(name) < 3):  # "2" is a position; "2024" may be a name.
            return None

        def rank(match: tuple[str, int, list[str]]) -> tuple[int, ...]:
            delimiter, line, cells = match
            # Where semicolons separate, a lone column's commas are saved without quotes.
            fits = self.delimiter is None and all(len(row) == 1 for _, row in self._heads[delimiter])
            return _filled(cells) > 1, -line, _filled(cells), fits, delimiter == self._usual

        return max(matches, key=rank)

    def rows(self, delimiter: str) -> Iterator[Row]:
        # Spaces after a row's closing quote mean nothing, but a strict parser refuses them.
        lines = (line.rstrip(" ") for line in self._lines())
        try:
            yield from _parse(lines, delimiter, delimiter != "\t" or self._quotes_pair_up(), strict=True)
        except csv.Error as error:
            raise InputError(
                f"{self._path}, {error}: close the quote, and double any quote inside a cell"
            ) from None

    def body(self) -> Iterator[Row]:
        """The rows, without the titles above the table."""
        rows = self.rows(self.delimiter or self._usual)
        head = list(islice(rows, _HEAD_LINES))
        start = next((index for index, (_, cells) in enumerate(head) if _filled(cells) > 1), 0)
        return chain(head[start if self.delimiter else 0 :], rows)

    def _quotes_pair_up(self) -> bool:
        """Spreadsheets quote the cells of a TSV file; in corpora a quote is just a character."""
        try:
            for _ in _parse(self._lines(), "\t", strict=True):
                pass
        except csv.Error:
            return False
        return True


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
