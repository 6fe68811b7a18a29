"""What the five kinds of token share."""

import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from gatewright.errors import InputError
from gatewright.text.limits import check_range
from gatewright.text.reader import join_lines, normalize

TOKEN_KINDS = ("char", "pair", "word", "whitespace", "bpe")
END = 0  # Ends a line, and so also starts the next one.
UNKNOWN = 1
SPECIAL_PIECES = ["\n", "<unk>"]
MAX_VOCABULARY = 1_000_000
FORMAT = 1


@dataclass(frozen=True)
class TokenSettings:
    """How to build a vocabulary. `max_size` counts every id, the end and unknown tokens too."""

    kind: str = "char"
    min_count: int | None = None
    max_size: int | None = None
    lowercase: bool = False

    def __post_init__(self) -> None:
        if self.kind not in TOKEN_KINDS:
            raise InputError(f"there are no tokens {self.kind!r}: choose from {', '.join(TOKEN_KINDS)}")
        check_range("--min-count", self.min_count, 1, 10**9, optional=True)
        smallest = 300 if self.kind == "bpe" else 3  # 256 of bpe's ids are raw bytes.
        check_range("the vocabulary's size", self.max_size, smallest, MAX_VOCABULARY, optional=True)


@dataclass(frozen=True)
class Prompt:
    """A prompt's ids. If it stops inside a token, `unfinished` is that part and `choices` can complete it."""

    ids: np.ndarray
    unfinished: str = ""
    choices: Sequence[int] = ()


class Tokenizer(ABC):
    """Text to ids and back. A kind of token and the list of its pieces say everything."""

    kind: ClassVar[str]
    fixed_pieces: ClassVar[list[str]] = SPECIAL_PIECES
    sample_bytes: ClassVar[int | None] = None  # How much text `learn` needs, if not all of it.

    def __init__(self, pieces: list[str], lowercase: bool = False) -> None:
        self.pieces = pieces
        self.lowercase = lowercase

    @classmethod
    @abstractmethod
    def learn(cls, blocks: Iterable[str], settings: TokenSettings) -> list[str]:
        """The pieces that follow the fixed ones."""

    @abstractmethod
    def _encode(self, text: str) -> np.ndarray: ...

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def index(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self.pieces)}

    @property
    def unwritable(self) -> list[int]:
        """The ids that stand for no whole, known text."""
        return [UNKNOWN]

    def encode(self, text: str) -> np.ndarray:
        """The ids of a string. Nothing is added at either end; a line end is END."""
        return self.encode_clean(normalize(text)).astype(np.int64)

    def encode_clean(self, text: str) -> np.ndarray:
        """`encode` for text that is already normalised, in whatever integer type is at hand."""
        return self._encode(text.lower() if self.lowercase else text)

    def encode_lines(self, lines: Iterable[str]) -> list[np.ndarray]:
        """The ids of each line, without END."""
        encoded: list[np.ndarray] = []
        for block in join_lines(line.replace("\n", " ").replace("\r", " ") for line in lines):
            ids = self.encode(block)
            ends = np.flatnonzero(ids == END).tolist()
            encoded += [ids[start + 1 : stop] for start, stop in zip([-1, *ends], ends, strict=False)]
        return encoded

    def encode_prompt(self, text: str) -> Prompt:
        """Encode text that is to be continued.

        In training, "th" as a token of its own says that no "e" follows. So a last token that could
        be the start of a longer one is left for the model to choose again.
        """
        ids = self.encode(text)
        if len(ids) and (last := self._open_end(text, ids[-1])):
            choices = [n for n, piece in enumerate(self.pieces) if piece.startswith(last) and n != UNKNOWN]
            if choices and choices != [ids[-1]]:
                return Prompt(ids[:-1], last, choices)
        return Prompt(ids)

    def _open_end(self, text: str, last: int) -> str:
        """The text of a prompt's last token, if a longer token may take its place."""
        return self.pieces[last] if last > UNKNOWN else ""

    def decoder(self, after: str = "") -> Callable[[int], str]:
        """A function that takes ids one at a time and gives the text that each adds to `after`."""
        return self.pieces.__getitem__

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(map(self.decoder(), ids))

    def to_json(self) -> str:
        content = {"format": FORMAT, "kind": self.kind, "lowercase": self.lowercase, "pieces": self.pieces}
        return json.dumps(content, indent=0) + "\n"


def most_frequent(counts: Mapping[str, int], min_count: int, room: int | None) -> list[str]:
    """The pieces seen often enough, by falling count and then by spelling."""
    kept = sorted(piece for piece, n in counts.items() if n >= min_count and piece not in SPECIAL_PIECES)
    kept.sort(key=counts.__getitem__, reverse=True)
    return kept[:room]


def room_in(settings: TokenSettings) -> int | None:
    return None if settings.max_size is None else settings.max_size - len(SPECIAL_PIECES)


@cache
def word_characters() -> str:
    r"""The inside of a regular expression's class. `\w` alone would cut Hindi or Thai words at each vowel."""
    marks = (mark for mark in map(chr, range(0x300, 0x10000)) if unicodedata.category(mark)[0] == "M")
    return r"\w" + re.escape("".join(marks))
