"""Single characters, and non-overlapping pairs of them."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from gatewright.text.corpus import code_points
from gatewright.text.tokens.base import UNKNOWN, Tokenizer, TokenSettings, most_frequent, room_in

_CODE_BITS = 21


class CharTokenizer(Tokenizer):
    kind = "char"

    @classmethod
    def learn(cls, blocks: Iterable[str], settings: TokenSettings) -> list[str]:
        counts: Counter[str] = Counter()
        for block in blocks:
            counts.update(_count_characters(code_points(block)))
        return most_frequent(counts, settings.min_count or 1, room_in(settings))

    @cached_property
    def _table(self) -> np.ndarray:
        return _character_table(self.pieces)

    def _encode(self, text: str) -> np.ndarray:
        return self._table.take(code_points(text), mode="clip")


class PairTokenizer(Tokenizer):
    """Pairs start afresh on each line. A line's odd last character and an unseen pair are spelled singly."""

    kind = "pair"

    @classmethod
    def learn(cls, blocks: Iterable[str], settings: TokenSettings) -> list[str]:
        singles: Counter[str] = Counter()
        keys: Counter[int] = Counter()
        for block in blocks:
            codes = code_points(block)
            singles.update(_count_characters(codes))
            found, counts = np.unique(_pairs(codes)[1], return_counts=True)
            keys.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        pairs = {chr(key >> _CODE_BITS) + chr(key % (1 << _CODE_BITS)): n for key, n in keys.items()}
        # A character is at least as frequent as any pair that holds it, so it is never dropped first.
        return most_frequent({**singles, **pairs}, settings.min_count or 1, room_in(settings))

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pairs = sorted(
            (ord(piece[0]) << _CODE_BITS | ord(piece[1]), number)
            for number, piece in enumerate(self.pieces)
            if len(piece) == 2
        )
        keys, ids = np.array([*pairs, (1 << 2 * _CODE_BITS, UNKNOWN)], np.int64).T.copy()
        return _character_table(self.pieces), keys, ids

    def _encode(self, text: str) -> np.ndarray:
        table, known_keys, pair_ids = self._tables
        codes = code_points(text)
        ids = table.take(codes, mode="clip")
        starts, keys = _pairs(codes)
        places = known_keys.searchsorted(keys)
        known = known_keys[places] == keys
        ids[starts[known]] = pair_ids[places[known]]
        return np.delete(ids, starts[known] + 1)


def _count_characters(codes: np.ndarray) -> dict[str, int]:
    counts = np.bincount(codes)
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts).tolist()}


def _character_table(pieces: list[str]) -> np.ndarray:
    """Ids by code point. The last entry is UNKNOWN, for every code point above."""
    singles = {ord(piece): number for number, piece in enumerate(pieces) if len(piece) == 1}
    table = np.full(max(singles) + 2, UNKNOWN, np.int32)
    table[list(singles)] = list(singles.values())
    return table


def _pairs(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each pair starts, and its two code points as one number."""
    ends = np.append(np.flatnonzero(codes == ord("\n")), len(codes))
    line_starts = np.append(0, ends[:-1] + 1)
    per_line = (ends - line_starts) // 2
    pairs_before = per_line.cumsum() - per_line
    starts = np.repeat(line_starts - 2 * pairs_before, per_line) + 2 * np.arange(per_line.sum())
    return starts, codes[starts].astype(np.int64) << _CODE_BITS | codes[starts + 1]
