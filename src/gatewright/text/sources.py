"""From what the user names (files, folders, columns, iterables, data sets) to one Text."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from gatewright.errors import InputError
from gatewright.text.corpus import Text, split_text
from gatewright.text.datasets import DATASETS, dataset_files, names_dataset, parse_name, standard_valid
from gatewright.text.reader import STANDARD_INPUT, join_lines, normalize, read_blocks
from gatewright.text.tables import is_table, read_column

Source = str | PathLike[str] | Text | Iterable[str | PathLike[str]]

# Windows and macOS hide these, though their names start with no dot.
_HIDDEN = re.compile(
    r"\..*|~\$.*|.*~|#.*#|__MACOSX|Thumbs\.db|desktop\.ini|Icon\r|\$RECYCLE\.BIN|System Volume Information",
    re.IGNORECASE | re.DOTALL,
)
_OWN_OUTPUT = {"model.json", "study.json"}  # These mark a folder that Gatewright wrote.


@dataclass(frozen=True)
class ReadOptions:
    """How to read text. `lines` makes each line an item; unset, columns and iterables of one-liners are."""

    encoding: str | None = None
    lines: bool | None = None
    column: str | int | None = None

    def __post_init__(self) -> None:
        kinds = {"encoding": str, "lines": bool, "column": (str, int)}
        for name, kind in kinds.items():
            value = getattr(self, name)
            if value is not None and not isinstance(value, kind):  # type: ignore[arg-type]
                raise InputError(f"{name} cannot be {value!r}: see the manual's page on text")


_DEFAULTS = ReadOptions()


def read_text(source: Source, options: ReadOptions = _DEFAULTS, split: str = "train") -> Text:
    """Read a source. `split` is the part of a data set that its bare name stands for."""
    if isinstance(source, Text):
        return source
    if (names := _names(source)) is None:
        if not isinstance(source, Iterable):
            raise InputError(f"cannot read text from {type(source).__name__}: give a path, or strings")
        text, origin = _read_entries(source, options.lines), "the input"
    else:
        text, origin = _read_named(names, options, split), ", ".join(map(str, names[:3]))
    if text.size == 0:
        raise InputError(f"there is no text in {origin}: give a file or folder that holds some")
    return text


def read_corpus(
    source: Source, valid: Source | None = None, options: ReadOptions = _DEFAULTS
) -> tuple[Text, Text]:
    """Training and validation text: as given, else a data set's standard split, else an automatic one."""
    train = read_text(source, options)
    valid = standard_valid(_names(source) or []) if valid is None else valid
    if valid is None:
        return split_text(train)
    return train, read_text(valid, replace(options, lines=train.items), "valid")


def _names(source: Source) -> list[str | PathLike[str]] | None:
    """The paths and data sets that a source names, or None if it is the text itself."""
    if isinstance(source, str | PathLike):
        return [source]
    if not isinstance(source, list | tuple) or not source:
        return None
    if (
        all(isinstance(entry, str | PathLike) for entry in source)
        and (
            any(isinstance(entry, PathLike) for entry in source)
            # Most rather than all, so that one mistyped name is an error and not a text of file names.
            or 2 * sum(map(_is_name, source[:100])) >= len(source[:100])
        )
    ):
        return list(source)
    return None


def _is_name(entry: str) -> bool:
    suffixed = entry.lower().endswith((".txt", ".gz", ".csv", ".tsv", ".jsonl"))
    return suffixed or os.path.exists(entry) or names_dataset(entry)  # noqa: PTH110 (never raises)


def _read_named(names: list[str | PathLike[str]], options: ReadOptions, split: str) -> Text:
    if options.column is not None:
        paths = [path for name in names for path in _files(name)]
        entries = (entry for path in paths for entry in read_column(path, options.column, options.encoding))
        return _read_entries(entries, options.lines)
    items = options.lines
    if items is None:
        items = all(names_dataset(name) and DATASETS[parse_name(str(name))[0]].items for name in names)
    blocks = (block for name in names for block in _blocks(name, options.encoding, split))
    text = Text.from_blocks(blocks)
    return _as_items(text.lines()) if items else text


def _blocks(source: str | PathLike[str], encoding: str | None, split: str) -> Iterator[str]:
    if names_dataset(source):
        name, split = parse_name(str(source), split)
        paths = dataset_files(f"{name}:{split}")
        text = Text.from_blocks(block for path in paths for block in _ended(read_blocks(path)))
        yield from text.part(*DATASETS[name].byte_ranges.get(split, (0, text.size))).blocks()
        return
    for path in _files(source):
        # With no column named, a table's reader answers with the columns there are.
        yield from (
            read_column(path, None, encoding) if is_table(path) else _ended(read_blocks(path, encoding))
        )


def _files(source: str | PathLike[str]) -> list[Path]:
    """A file, or the visible files under a folder in an order that no file system changes."""
    source = os.path.expanduser(source)  # noqa: PTH111 (os.path never raises, and "" is no folder to it)
    if not (source == STANDARD_INPUT or os.path.exists(source)):  # noqa: PTH110
        raise InputError(
            f"there is no file or folder {source[:200]!r}: "
            f"check the path, or name a data set ({', '.join(DATASETS)})"
        )
    if not Path(source).is_dir():
        return [Path(source)]

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename} ({error.strerror}): check its permissions")

    found: list[Path] = []
    seen: set[str] = set()  # Links may lead to one folder twice, or round in a circle.
    for folder, folders, names in os.walk(source, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen or (seen and _OWN_OUTPUT.intersection(names)):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _HIDDEN.fullmatch(name))
        found += [Path(folder, name) for name in names if not _HIDDEN.fullmatch(name)]
    return sorted((path for path in found if path.is_file()), key=_sort_key)


def _sort_key(path: Path) -> tuple[list[str], tuple[str, ...]]:
    readable = (os.fsencode(part).decode(errors="replace") for part in path.parts)
    return [normalize(part).casefold() for part in readable], path.parts


def _ended(blocks: Iterable[str]) -> Iterator[str]:
    """A file's blocks, with exactly one line end after the last line that holds text."""
    blank: list[str] = []
    any_text = False
    for block in blocks:
        if body := block.rstrip():
            yield from blank
            yield body
            blank, any_text = [], True
        blank.append(block[len(body) :])
    if any_text:
        yield "".join(blank).partition("\n")[0] + "\n"


def _as_items(lines: Iterable[str]) -> Text:
    return Text.from_blocks(join_lines(filter(None, map(str.strip, lines))), items=True)


def _read_entries(entries: Iterable[object], lines: bool | None) -> Text:
    """Entries can be read only once, so NUL marks the breaks inside them until their kind is known."""
    lead = 0  # Of the characters in entries with line breaks, over those in entries without.

    def marked() -> Iterator[str]:
        nonlocal lead
        for entry in entries:
            text = normalize(entry).replace("\0", "").removesuffix("\n")  # type: ignore[arg-type]
            lead += len(text) if "\n" in text.strip() else -len(text)
            yield text.replace("\n", "\0")

    text = Text.from_blocks(join_lines(marked()))
    if lines or (lines is None and lead <= 0):
        return _as_items(line.replace("\0", " ") for line in text.lines())
    return Text.from_blocks(_ended(block.replace("\0", "\n") for block in text.blocks()))
