"""Candidates lined up with their references: the one nesting rule."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from os import PathLike
from os.path import expanduser, isfile
from typing import Any

from gatewright.errors import InputError
from gatewright.text import normalize, read_sentences
from gatewright.text.reader import are_aligned

MAX_SCORED_CHARACTERS = 10_000_000

File = str | PathLike[str]
Candidates = File | Iterable[str]
References = File | Iterable[File | Iterable[str]]


@dataclass(frozen=True)
class Pair:
    """A candidate and its references. A reference is blank only if the line has no other."""

    candidate: str
    references: tuple[str, ...]

    @property
    def blank(self) -> bool:
        """Whether there is no text on either side."""
        return not self.candidate and not self.references[0]


def texts_of(pairs: list[Pair]) -> list[str]:
    """Every distinct candidate and reference."""
    return list(dict.fromkeys(text for pair in pairs for text in (pair.candidate, *pair.references)))


def line_up(candidates: Candidates, references: References, encoding: str | None = None) -> list[Pair]:
    """Entry i of the references, a string or several, belongs to candidate i. A file has an entry a line."""
    from_file = isinstance(candidates, str | PathLike)
    texts = _read(candidates, encoding) if from_file else _listed(candidates, "the candidates")
    texts = [normalize(text).strip() for text in texts]
    entries = (
        [references] if isinstance(references, str | PathLike) else _listed(references, "the references")
    )
    if isinstance(references, str | PathLike) or _are_files(entries, from_file):
        name = str(candidates) if from_file else "the list of candidates"
        texts, entries = _beside_files(texts, name, entries, encoding)
    if len(entries) != len(texts):
        raise InputError(
            f"there are {len(texts):,} candidates and {len(entries):,} entries of references: "
            "give each candidate one entry, a string or a list of strings"
        )
    pairs = [Pair(text, _group(entry, i)) for i, (text, entry) in enumerate(zip(texts, entries, strict=True))]
    for number, pair in enumerate(pairs, 1):
        if max(map(len, (pair.candidate, *pair.references))) > MAX_SCORED_CHARACTERS:
            raise InputError(f"line {number:,} has over {MAX_SCORED_CHARACTERS:,} characters: break it up")
    if not any(pair.references[0] for pair in pairs):
        raise InputError("the references hold no text: give at least one candidate with a reference")
    return pairs


def _beside_files(
    texts: list[str], name: str, files: list[File], encoding: str | None
) -> tuple[list[str], list[Any]]:
    """The candidates, and for each its line of every file."""
    columns = [_read(file, encoding) for file in files]
    if not are_aligned([texts, *columns]):
        file, lines = max(zip(files, columns, strict=True), key=lambda found: abs(len(found[1]) - len(texts)))
        raise InputError(
            f"{name} has {len(texts):,} lines and {file} has {len(lines):,}: "
            "give one reference line for each candidate line"
        )
    entries = list(zip(*columns, strict=False))[: len(texts)]
    return texts[: len(entries)], entries


def _are_files(entries: list[Any], named: bool) -> bool:
    """Paths are files. Strings are too if the candidates came from a file and each of them names one."""
    return bool(entries) and all(
        isinstance(entry, PathLike) or (named and _is_file(entry)) for entry in entries
    )


def _is_file(name: object) -> bool:
    return isinstance(name, str) and isfile(expanduser(name))  # noqa: PTH111, PTH113 (they never raise)


def _read(file: Any, encoding: str | None) -> list[str]:
    try:
        return read_sentences(file, encoding)
    except InputError as error:
        if isinstance(file, str) and not _is_file(file):
            raise InputError(f"{file[:80]!r} is not a file: to score one text, put it in a list") from error
        raise


def _listed(values: Any, name: str) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, Mapping | Set | bytes):
        raise InputError(f"{name} are of type {type(values).__name__}: give a list of strings")
    return list(values)


def _group(entry: Any, index: int) -> tuple[str, ...]:
    texts = [entry] if isinstance(entry, str) else _listed(entry, f"the references of candidate {index + 1}")
    if not texts:
        raise InputError(f"candidate {index + 1} has no reference: give it at least one")
    return tuple(filter(None, (normalize(text).strip() for text in texts))) or ("",)
