"""Finds the header and the two columns of sentences in a CSV or TSV file."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gatewright.errors import InputError
from gatewright.text.tables import is_json, read_rows

Columns = str | Sequence[str | int]

_SAMPLED_ROWS = 200
_MOST_TITLES = 10
_MOST_MISFITS = 0.02
_SOURCE = "source|src|input|original|原文"
_TARGET = "target|tgt|trg|output|translation|translated|reference|译文|譯文"
_LANGUAGE = (
    "en|eng|english|英文|de|deu|ger|german|deutsch|fr|fra|french|français|es|spa|spanish|español|it|ita"
    "|italian|pt|por|portuguese|nl|nld|dutch|ru|rus|russian|zh|cn|cmn|zho|chinese|mandarin|中文|ja|jp|jpn"
    "|japanese|日本語|ko|kor|korean|ar|ara|arabic|hi|hin|hindi|tr|turkish|pl|polish|vi|vietnamese|uk|ukrainian"
)
_KNOWN_LABEL = re.compile(
    rf"(?:(?:{_SOURCE}|{_TARGET}|{_LANGUAGE}|text|sentence|words?)"
    r"(?:[-_][a-z]{2})?(?:[\d ()_-]+|$)){1,3}",
    re.IGNORECASE,
)
_LETTERS = re.compile(r"[^\W\d_]+")
_SENTENCE_END = re.compile(r"[.!?\u2026\u3002\uff01\uff1f\u061f\u0964]\W*$")
# A number, a date, an identifier, an address or Tatoeba's credit.
_CODE = re.compile(r"[\W\d_]*|[!-~]*\d[!-~]*|\w+://\S*|CC-BY .*")


def read_table(
    path: Path, encoding: str | None, columns: Columns | None, header: bool | None
) -> tuple[Sequence[Sequence[str]], list[str]]:
    """The source and target of each row, and notes on what was chosen and what was dropped."""
    if is_json(path):
        raise InputError(f"{path} is JSON: give pairs as a CSV or TSV file, or as two aligned files")
    rows = [list(map(str.strip, row)) for row in read_rows(path, encoding)]
    if not rows:
        return [], []
    named = [] if columns is None else _two(columns)
    titles = 0 if header is False else _count_titles(rows, named)
    del rows[:titles]
    width, labels = Counter(map(len, rows)).most_common(1)[0][0], len(rows[0])
    widest = max(width, labels)
    rows = [row if len(row) >= widest else row + [""] * (widest - len(row)) for row in rows]
    first, sample = rows[0], rows[1 :: len(rows) // _SAMPLED_ROWS + 1]
    if header is None:
        header = not all(map(str.isdecimal, named)) or _is_header(first, sample)
    width = labels if header else width
    if width < 2:
        raise InputError(f"{path} has one column: give the file of its translations too, or a table of pairs")
    if named:
        source, target = (_place(name, first[:width], header, path) for name in named)
    else:
        source, target = _guess(first[:width] if header else [""] * width, sample or rows, path)
    if source == target:
        raise InputError(f"--columns names column {source + 1} twice: give the source, then the target")
    body = rows[1:] if header else rows
    # A separator inside a sentence would shift the cells, and pair the sentence with its own second half.
    fitting = [(row[source], row[target]) for row in body if not any(row[width:])]
    misfits = len(body) - len(fitting)
    if misfits > max(1, _MOST_MISFITS * len(body)):
        raise InputError(
            f"{misfits:,} of the {len(body):,} rows of {path} have more than its {width} cells: "
            "put quotes around text that holds the separator"
        )
    how = "under the header" if header else "with no header, from"
    notes = [
        f"Reading columns {source + 1} and {target + 1} of {path}, "
        f"{how} {first[source][:40]!r} and {first[target][:40]!r}."
    ]
    if titles:
        notes.append(f"Skipped {titles} {'row' if titles == 1 else 'rows'} above the header of {path}.")
    if misfits:
        notes.append(f"Dropped {misfits:,} of {len(body):,} rows in {path}: they have too many cells.")
    return fitting, notes


def _two(columns: Columns) -> list[str]:
    parts = columns.split(",") if isinstance(columns, str) else columns
    if not isinstance(parts, list | tuple) or len(parts) != 2:
        raise InputError(f"--columns is {columns!r}: give the source and the target, as in en,de or 2,1")
    return [str(part).strip() for part in parts]


def _place(name: str, first: list[str], header: bool, path: Path) -> int:
    if name.isdecimal() and 1 <= int(name) <= len(first):
        return int(name) - 1
    names = [cell.casefold() for cell in first] if header else []
    if name.casefold() not in names:
        shown = ", ".join(repr(cell[:30]) for cell in first[:12])
        raise InputError(f"{path} has no column {name!r}: choose from those of its first row, {shown}")
    return names.index(name.casefold())


def _says(cell: str, words: str) -> bool:
    """Whether a cell is a short label that holds one of the words, as 'Source text' and 'en-US' do."""
    found = _LETTERS.findall(cell.casefold())
    return (
        len(found) <= 3 and not _SENTENCE_END.search(cell[-20:]) and bool(set(found) & set(words.split("|")))
    )


def _count_titles(rows: list[list[str]], named: list[str]) -> int:
    """The rows of several cells above a header that is beyond doubt, as "Phrases, unit 2" would be."""
    names = {name.casefold() for name in named if not name.isdecimal()}
    for place, row in enumerate(rows[:_MOST_TITLES]):
        below = rows[place + 1 : place + _SAMPLED_ROWS]
        if names:
            if names <= set(map(str.casefold, row)):
                return place
        elif sum(map(_is_sentence, row)) > 1:
            break
        elif _has_known_labels(row, below) and (place == 0 or _heads_columns(row, below)):
            return place
    return 0


def _is_header(first: list[str], sample: list[list[str]]) -> bool:
    """A header has two well-known labels, or no sentence above columns of sentences or of numbers."""
    return _has_known_labels(first, sample) or _heads_columns(first, sample)


def _has_known_labels(first: list[str], sample: list[list[str]]) -> bool:
    # A language's code that fills a column is data.
    once = [cell for at, cell in enumerate(first) if all(cell not in row[at : at + 1] for row in sample[:3])]
    return sum(bool(_KNOWN_LABEL.fullmatch(cell[:60])) for cell in once) >= 2


def _heads_columns(first: list[str], sample: list[list[str]]) -> bool:
    return not any(map(_is_sentence, first)) and any(
        sum(map(test, column)) > 0.8 * len(column) and not test(label)
        for label, column in zip(first, zip(*sample, strict=False), strict=False)
        for test in (_is_sentence, str.isdecimal)
    )


def _is_sentence(cell: str) -> bool:
    return bool(_SENTENCE_END.search(cell[-20:])) or len(cell.split(maxsplit=3)) > 3


def _guess(labels: list[str], sample: list[list[str]], path: Path) -> tuple[int, int]:
    """The columns labelled source and target, else the first two languages, else the first two of text."""
    places = [place for place in range(len(labels)) if _holds_text([row[place] for row in sample])]
    sources, targets, languages = (
        [place for place in places if _says(labels[place], words)] for words in (_SOURCE, _TARGET, _LANGUAGE)
    )
    if len(sources) == len(targets) == 1 and sources != targets:
        return sources[0], targets[0]
    if len(places) < 2:
        if len(labels) > 2 or any(_says(label, "id|index") for label in labels):
            raise InputError(f"{path} has no two columns of sentences: choose them, as in --columns 1,2")
        return 0, 1
    # Columns of a few repeated words, such as a language's code or a topic, come last.
    varied = [place for place in places if len({row[place] for row in sample}) > len(sample) / 4]
    chosen = next(found for found in (languages, varied, places) if len(found) >= 2)
    return chosen[0], chosen[1]


def _holds_text(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    return sum(not _CODE.fullmatch(cell[:200]) for cell in filled) > len(filled) / 2
