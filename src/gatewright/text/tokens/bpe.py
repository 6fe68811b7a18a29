"""Subwords by byte-pair encoding over whole characters, with raw bytes for any character not seen."""

import codecs
import heapq
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, lru_cache
from operator import add

import numpy as np

from gatewright.text.tokens.base import (
    SPECIAL_PIECES,
    UNKNOWN,
    Tokenizer,
    TokenSettings,
    most_frequent,
    word_characters,
)

DEFAULT_SIZE = 8000
# Lone surrogates never occur in text, so they can stand for the 256 bytes.
_BYTE_PIECES = [chr(0xDC00 + byte) for byte in range(256)]
_FIRST_BYTE = len(SPECIAL_PIECES)
_FIRST_TEXT = _FIRST_BYTE + len(_BYTE_PIECES)
# These bound the time and memory of learning and of encoding, whatever the text's size.
_LEARNED_CHARACTERS = 500_000
_COUNTED_WORDS = 300_000
_CACHED_WORDS = 1 << 17


class BpeTokenizer(Tokenizer):
    """Pieces are listed in the order they were learned, which is the order in which they merge."""

    kind = "bpe"
    fixed_pieces = SPECIAL_PIECES + _BYTE_PIECES
    sample_bytes = 1 << 23

    @classmethod
    def learn(cls, blocks: Iterable[str], settings: TokenSettings) -> list[str]:
        words: Counter[str] = Counter()
        for block in blocks:
            words.update(word_pattern().findall(block))
            if len(words) > _COUNTED_WORDS:
                break
        characters: defaultdict[str, int] = defaultdict(int)
        for word, count in words.items():
            for character in word:
                characters[character] += count
        room = (settings.max_size or DEFAULT_SIZE) - _FIRST_TEXT
        alphabet = most_frequent(characters, settings.min_count or 1, room)
        pieces = dict.fromkeys(alphabet)
        for piece in _merges(words, alphabet, max(settings.min_count or 2, 2)):
            if len(pieces) >= room:
                break
            pieces[piece] = None
        return list(pieces)

    @property
    def unwritable(self) -> list[int]:
        return list(range(UNKNOWN, _FIRST_TEXT))

    @cached_property
    def _spell(self) -> Callable[[str], bytes]:
        return lru_cache(_CACHED_WORDS)(self._spell_afresh)

    def __getstate__(self) -> dict[str, object]:
        return {"pieces": self.pieces, "lowercase": self.lowercase}

    def _spell_afresh(self, word: str) -> bytes:
        """A word's ids as int32 bytes, which join faster than lists do."""
        find, never = self.index.get, len(self.pieces)
        parts = list(word)
        ranks = [find(pair, never) for pair in map(add, word, word[1:])]
        while ranks and (rank := min(ranks)) < never:
            at = ranks.index(rank)
            parts[at] += parts.pop(at + 1)
            del ranks[at]
            if at:
                ranks[at - 1] = find(parts[at - 1] + parts[at], never)
            if at < len(ranks):
                ranks[at] = find(parts[at] + parts[at + 1], never)
        ids = array("i")
        for part in parts:
            if (number := find(part)) is not None:
                ids.append(number)
            else:
                ids.extend(_FIRST_BYTE + byte for byte in part.encode())
        return ids.tobytes()

    def _encode(self, text: str) -> np.ndarray:
        return np.frombuffer(b"".join(map(self._spell, word_pattern().findall(text))), np.int32)

    def decoder(self, after: str = "") -> Callable[[int], str]:
        pieces = self.pieces
        pending = codecs.getincrementaldecoder("utf-8")("ignore")

        def decode(token: int) -> str:
            if _FIRST_BYTE <= token < _FIRST_TEXT:
                return pending.decode(bytes([token - _FIRST_BYTE]))
            pending.reset()
            return pieces[token]

        return decode


@cache
def word_pattern() -> re.Pattern[str]:
    """No piece crosses these words. Their bounded length keeps encoding linear in the text."""
    letters = word_characters()
    return re.compile(rf" ?[{letters}]{{1,32}}| ?[^\s{letters}]{{1,16}}|[^\S\n]{{1,16}}(?!\S)|\s")


def _merges(counts: Counter[str], alphabet: list[str], min_count: int) -> Iterator[str]:
    """Yield the most frequent pair of adjacent symbols, merged, again and again.

    A symbol is written as one character, so a word is a string and a pair is a substring.
    """
    spellings = list(alphabet)
    symbols = {ord(character): number for number, character in enumerate(alphabet)}
    known = set(alphabet)
    words: list[str] = []
    weights: list[int] = []
    pairs: defaultdict[str, int] = defaultdict(int)
    holders: defaultdict[str, list[int]] = defaultdict(list)  # May list a word twice, or in vain.
    characters = 0
    for word, weight in counts.most_common():
        if (characters := characters + len(word)) > _LEARNED_CHARACTERS:
            break
        if known.issuperset(word):
            word = word.translate(symbols)
            for pair in map(add, word, word[1:]):
                pairs[pair] += weight
                holders[pair].append(len(words))
            words.append(word)
            weights.append(weight)
    heap = [(-count, pair) for pair, count in pairs.items() if count >= min_count]
    heapq.heapify(heap)
    while heap:
        negated, pair = heapq.heappop(heap)
        if -negated != pairs[pair]:  # Counts only fall, so an entry is put right when it surfaces.
            if pairs[pair] >= min_count:
                heapq.heappush(heap, (-pairs[pair], pair))
            continue
        merged = chr(len(spellings))
        spellings.append(spellings[ord(pair[0])] + spellings[ord(pair[1])])
        yield spellings[-1]
        created = set()
        for number in holders.pop(pair):
            word, weight = words[number], weights[number]
            while (at := word.find(pair)) >= 0:
                before, after = word[at - 1 : at], word[at + 2 : at + 3]
                for old, new in ((before + pair[0], before + merged), (pair[1] + after, merged + after)):
                    if len(new) == 2:
                        pairs[old] -= weight
                        pairs[new] += weight
                        holders[new].append(number)
                        created.add(new)
                word = word[:at] + merged + word[at + 2 :]
            words[number] = word
        for new in created:
            if pairs[new] >= min_count:
                heapq.heappush(heap, (-pairs[new], new))
