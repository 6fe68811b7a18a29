"""CBOW and skip-gram vectors, one row for each token id."""

import gzip
import re
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from gatewright.errors import InputError
from gatewright.extras import require
from gatewright.text.ids import TokenIds
from gatewright.text.limits import check_range
from gatewright.text.reader import read_lines
from gatewright.text.tokens import Tokenizer

_SENTENCE_TOKENS = 1000  # gensim silently drops whatever follows a sentence's 10,000th word.
_NEEDS_ESCAPE = re.compile(r"[\s\0\udc00-\udcff]|\\(?=u[0-9a-f]{4})")


@dataclass(frozen=True)
class VectorSettings:
    method: str = "cbow"
    size: int = 128
    window: int = 3
    epochs: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in ("cbow", "skipgram"):
            raise InputError(f"there are no {self.method!r} vectors: choose cbow or skipgram")
        check_range("the vectors' size", self.size, 1, 16_384)
        check_range("the vectors' window", self.window, 1, 100)
        check_range("the vectors' epochs", self.epochs, 1, 10_000)
        check_range("--seed", self.seed, 0, 2**63 - 1)


@dataclass(frozen=True)
class _Sentences:
    ids: TokenIds

    def __iter__(self) -> Iterator[list[str]]:
        for start in range(0, len(self.ids), _SENTENCE_TOKENS):
            yield list(map(str, self.ids.read(start, start + _SENTENCE_TOKENS).tolist()))


def train_vectors(ids: TokenIds, settings: VectorSettings) -> np.ndarray:
    """float32 [vocabulary, size]. A token that the text lacks gets zeros."""
    model = require("gensim.models", "vectors").Word2Vec(
        vector_size=settings.size,
        window=settings.window,
        sg=int(settings.method == "skipgram"),
        min_count=1,
        seed=settings.seed % 2**32,
        workers=1,  # With more, the result depends on how the threads interleave.
    )
    seen = np.flatnonzero(ids.counts)
    model.build_vocab_from_freq({str(token): int(ids.counts[token]) for token in seen})
    model.train(_Sentences(ids), total_words=len(ids), epochs=settings.epochs)
    vectors = np.zeros((len(ids.counts), settings.size), np.float32)
    vectors[seen] = model.wv[list(map(str, seen))]
    return vectors


def save_vectors(path: str | PathLike[str], vectors: np.ndarray, tokenizer: Tokenizer) -> None:
    """Write a .npy array or, under any other name, word2vec text."""
    path = Path(path).expanduser()
    _check_rows(path, vectors, tokenizer)
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, vectors)
                return
            file.write(f"{vectors.shape[0]} {vectors.shape[1]}\n".encode())
            for name, row in zip(_names(tokenizer), vectors, strict=True):
                file.write(f"{name} {' '.join(f'{value:.9g}' for value in row.tolist())}\n".encode())
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}): choose another place") from None


def load_vectors(
    path: str | PathLike[str], tokenizer: Tokenizer, encoding: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """float32 [vocabulary, size], and for each token whether the file has it. The others get zeros."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".npy":
        try:
            # Mapping checks the shape against the file's size before anything is allocated.
            stored = np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError, EOFError):
            raise InputError(
                f"{path} is missing or is not a NumPy array of numbers: check the file"
            ) from None
        _check_rows(path, stored, tokenizer)
        with np.errstate(over="ignore"):
            vectors, found = np.array(stored, np.float32), np.ones(len(tokenizer), bool)
    else:
        vectors, found = _read_word2vec(path, tokenizer, encoding)
    if not np.isfinite(vectors).all():
        raise InputError(f"{path} holds values that are not finite: train the vectors again")
    return vectors, found


def _check_rows(path: Path, vectors: np.ndarray, tokenizer: Tokenizer) -> None:
    if vectors.ndim != 2 or len(vectors) != len(tokenizer) or vectors.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: {vectors.dtype} of shape {vectors.shape} is not a row of numbers for each of "
            f"{len(tokenizer):,} tokens: use word2vec text, which names its words"
        )


def _names(tokenizer: Tokenizer) -> list[str]:
    """The format has no way to write a space inside a token, so it is escaped."""
    return [_NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", piece) for piece in tokenizer.pieces]


def _read_word2vec(path: Path, tokenizer: Tokenizer, encoding: str | None) -> tuple[np.ndarray, np.ndarray]:
    index = {name: token for token, name in enumerate(_names(tokenizer))}
    for token, piece in enumerate(tokenizer.pieces):  # Other tools know ", " as ",".
        index.setdefault(piece.strip(), token)
    rows: dict[int, np.ndarray] = {}
    promised = width = None
    count = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not (line := line.replace("\t", " ").strip(" ")):
            continue
        word, _, values = line.partition(" ")
        if width is None:
            if word.isdecimal() and values.strip().isdecimal():  # GloVe's files have no such header.
                promised, width = int(word), int(values)
                continue
            width = len(values.split())
        count += 1
        if (found := index.get(word)) is not None and found not in rows:
            rows[found] = _parse_row(values, width, f"{path}, line {number}")
    if promised not in (None, count):
        raise InputError(
            f"{path} has {count:,} vectors, not the {promised:,} of its header: get the whole file"
        )
    if not rows or not width:
        raise InputError(f"{path} has a vector for none of the tokens: give word2vec text for these tokens")
    vectors = np.zeros((len(tokenizer), width), np.float32)
    vectors[list(rows)] = list(rows.values())
    return vectors, np.isin(np.arange(len(tokenizer)), list(rows))


def _parse_row(values: str, width: int, place: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.array(values.split(), np.float32).reshape(width)
    except ValueError:
        raise InputError(f"{place} is not a word and {width} numbers: give word2vec text") from None
