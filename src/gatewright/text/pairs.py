"""Sentence pairs: from two aligned files, a table, a data set or a list."""

import hashlib
import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

from gatewright.errors import InputError
from gatewright.text.datasets import dataset_pairs, names_dataset, parse_name, standard_valid
from gatewright.text.pair_tables import Columns, read_table
from gatewright.text.reader import are_aligned, normalize
from gatewright.text.tables import is_table, read_sentences

MAX_SENTENCE_CHARACTERS = 20_000
MAX_SENTENCE_TOKENS = 2_000


@dataclass(frozen=True)
class PairOptions:
    """`columns` are a table's source and target, by name or counted from 1. `header` overrules the guess."""

    encoding: str | None = None
    columns: Columns | None = None
    header: bool | None = None


@dataclass(frozen=True)
class Pairs:
    """Sentences with their translations, none blank. `notes` say how they were read and what was dropped."""

    sources: list[str]
    targets: list[str]
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.sources)

    def fingerprint(self) -> str:
        """A hash of the content, whatever files it came from."""
        return hashlib.sha256("\n".join(self.sources + self.targets).encode()).hexdigest()

    def where(self, wanted: Sequence[bool]) -> "Pairs":
        return Pairs(list(compress(self.sources, wanted)), list(compress(self.targets, wanted)))


Name = str | PathLike[str]
PairSource = Name | Sequence[Name] | Iterable[Sequence[str]] | Pairs

_DEFAULTS = PairOptions()


def one_line(text: str) -> str:
    """A sentence as a translator reads and writes it: with single spaces for all white space."""
    return " ".join(normalize(text).split())


def read_pairs(source: PairSource, options: PairOptions = _DEFAULTS, split: str = "train") -> Pairs:
    """Read pairs. `split` is the part of a data set that its bare name stands for."""
    if isinstance(source, Pairs):
        return source
    if options.columns is not None and not _is_table(source):
        raise InputError("--columns chooses from a table: leave it out, and give the source first")
    names = _names(source)
    notes: list[str] = []
    if len(names) == 1 and names_dataset(names[0]):
        files = dataset_pairs(":".join(parse_name(str(names[0]), split)))
        rows = _read_aligned(*files, None)
    elif len(names) == 1:
        rows, notes = read_table(Path(names[0]), options.encoding, options.columns, options.header)
    elif names:
        rows = _read_aligned(names[0], names[1], options.encoding)
    else:
        rows = _listed(source)
    origin = " and ".join(map(str, names)) or "the input"
    every = Pairs([one_line(row[0]) for row in rows], [one_line(row[1]) for row in rows])
    pairs = every.where([all(pair) for pair in zip(every.sources, every.targets, strict=True)])
    if not pairs:
        raise InputError(f"there are no sentence pairs in {origin}: give some with text on both sides")
    if len(pairs) < len(every):
        notes.append(
            f"Dropped {len(every) - len(pairs):,} of {len(every):,} pairs in {origin}: a side is blank."
        )
    return replace(pairs, notes=tuple(notes))


def read_pair_corpus(
    source: PairSource, valid: PairSource | None = None, options: PairOptions = _DEFAULTS
) -> tuple[Pairs, Pairs]:
    """Training and validation pairs: as given, else a data set's standard split, else an automatic one."""
    # If only one of the two is a table, the columns are its own.
    chooser = any(map(_is_table, (source, valid)))
    for_train, for_valid = (
        replace(options, columns=None) if chooser and not _is_table(each) else options
        for each in (source, valid)
    )
    train = read_pairs(source, for_train)
    valid = standard_valid(_names(source)) if valid is None else valid
    return split_pairs(train) if valid is None else (train, read_pairs(valid, for_valid, "valid"))


def split_pairs(pairs: Pairs, share: float = 0.1, most: int = 1000) -> tuple[Pairs, Pairs]:
    """The rest, and the held-out pairs. All translations of one sentence stay on one side."""
    distinct = set(pairs.sources)
    if len(distinct) < 2:
        raise InputError("one sentence is too few to train and validate on: give more pairs, or --valid")
    count = max(1, min(round(share * len(distinct)), most))
    held = set(heapq.nsmallest(count, distinct, key=lambda text: hashlib.sha256(text.encode()).digest()))
    rest = pairs.where([source not in held for source in pairs.sources])
    return replace(rest, notes=pairs.notes), pairs.where([source in held for source in pairs.sources])


def _names(source: object) -> Sequence[Name]:
    """The files or the data set that a source names. There are none if it is the pairs themselves."""
    names: Any = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | PathLike) for name in names):
        return []
    if len(names) > 2:
        raise InputError(
            f"{len(names):,} names are too many: give two aligned files, one table, or (source, target) pairs"
        )
    return names


def _is_table(source: object) -> bool:
    names = _names(source)
    return len(names) == 1 and not names_dataset(names[0])


def _read_aligned(source: Name, target: Name, encoding: str | None) -> Sequence[Sequence[str]]:
    if is_table(Path(source)) and is_table(Path(target)):
        raise InputError(
            f"{source} and {target} are tables: give one table, or two files of a sentence a line"
        )
    sides = [read_sentences(path, encoding) for path in (source, target)]
    if not are_aligned(sides):
        raise InputError(
            f"{source} has {len(sides[0]):,} lines and {target} has {len(sides[1]):,}: "
            "give files in which each line translates the same line of the other"
        )
    return list(zip(*sides, strict=False))


def _listed(source: Any) -> Sequence[Sequence[str]]:
    if not isinstance(source, Iterable):
        raise InputError(f"cannot read pairs from {type(source).__name__}: give a path, or a list of pairs")
    rows = list(source.items() if isinstance(source, Mapping) else source)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list | tuple) or len(row) != 2:
            raise InputError(f"entry {number:,} is no pair: give each as (source, target)")
    return rows
