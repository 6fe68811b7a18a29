"""Whole words: as spaces divide them, or with punctuation split off."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from itertools import repeat
from typing import ClassVar

import numpy as np

from gatewright.text.reader import normalize
from gatewright.text.tokens.base import (
    MAX_VOCABULARY,
    UNKNOWN,
    Tokenizer,
    TokenSettings,
    most_frequent,
    room_in,
    word_characters,
)

_UNSPACED_SCRIPTS = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Kana and Han.


class _SpacedTokenizer(Tokenizer):
    """Tokens that leave out the space between two words."""

    default_min_count: ClassVar[int]

    @staticmethod
    @abstractmethod
    def _split(text: str) -> list[str]: ...

    @staticmethod
    @abstractmethod
    def _is_word(piece: str) -> bool: ...

    @classmethod
    def learn(cls, blocks: Iterable[str], settings: TokenSettings) -> list[str]:
        counts: Counter[str] = Counter()
        min_count = settings.min_count or cls.default_min_count
        for block in blocks:
            counts.update(cls._split(block))
            if len(counts) > MAX_VOCABULARY:
                if min_count == 1 and settings.max_size is None:
                    break  # Every word is wanted, and the caller refuses so many.
                _forget_rare(counts)
        return most_frequent(counts, min_count, room_in(settings))

    def _encode(self, text: str) -> np.ndarray:
        words = self._split(text)
        return np.fromiter(map(self.index.get, words, repeat(UNKNOWN)), np.int32, len(words))

    def _open_end(self, text: str, last: int) -> str:
        piece = self._split(normalize(text))[-1]  # The vocabulary may have ", " and lack ",".
        return "" if self._is_word(piece) else piece

    @cached_property
    def _words(self) -> list[bool]:
        return list(map(self._is_word, self.pieces))

    def decoder(self, after: str = "") -> Callable[[int], str]:
        pieces, words = self.pieces, self._words
        spaced = after[-1:].isspace()
        after_word = bool(after) and not spaced and self._is_word(self._split(after)[-1])

        def decode(token: int) -> str:
            nonlocal after_word, spaced
            piece = " " + pieces[token] if after_word and words[token] else pieces[token]
            if spaced:
                piece, spaced = piece.removeprefix(" "), False
            after_word = words[token]
            return piece

        return decode


class WhitespaceTokenizer(_SpacedTokenizer):
    """For text that is already tokenised."""

    kind = "whitespace"
    default_min_count = 1

    @staticmethod
    def _split(text: str) -> list[str]:
        words: list[str] = []
        for line in text.split("\n"):
            words += line.split()
            words.append("\n")
        words.pop()
        return words

    @staticmethod
    def _is_word(piece: str) -> bool:
        return piece != "\n"


class WordTokenizer(_SpacedTokenizer):
    """A mark keeps the spaces beside it (", " or " ("), so joining needs no rules of any one language."""

    kind = "word"
    default_min_count = 2  # Words seen once teach the model how often to expect a new one.

    @staticmethod
    def _split(text: str) -> list[str]:
        return word_patterns()[1].findall("\n".join([" ".join(line.split()) for line in text.split("\n")]))

    @staticmethod
    def _is_word(piece: str) -> bool:
        return word_patterns()[0].fullmatch(piece) is not None


def _forget_rare(counts: Counter[str]) -> None:
    """Drop the rarer half or more, so that counting a large corpus takes bounded memory."""
    median = np.median(np.fromiter(counts.values(), np.int64)).item()
    for word in [word for word, count in counts.items() if count <= median]:
        counts.pop(word)


@cache
def word_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A word, and any token."""
    letters = rf"(?:[^\W{_UNSPACED_SCRIPTS}]+|[{word_characters()[2:]}])++"
    word = rf"{letters}(?:(?:['\u2019]|(?<=\d)[.,](?=\d)){letters})*|<unk>"
    mark = rf"(?!<unk>)(?:[^\s{word_characters()}]|[{_UNSPACED_SCRIPTS}])"
    return re.compile(word), re.compile(rf"{word}|\n| ?{mark} ?")
