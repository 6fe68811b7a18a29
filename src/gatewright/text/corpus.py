"""A text that has been read, and its split into training and validation parts."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gatewright.errors import InputError
from gatewright.text.limits import check_range
from gatewright.text.reader import BLOCK_BYTES, join_lines, normalize, split_lines
from gatewright.text.spool import Spool

_STATISTICS_BYTES = 1 << 22


@dataclass(frozen=True)
class TextStatistics:
    """What a choice of tokens and model size needs. Above 4 MB, `alphabet` is a sample's."""

    size: int
    alphabet: int


@dataclass(frozen=True, eq=False)
class Text:
    """A stretch of clean UTF-8 that can be read many times. With `items`, each line stands alone."""

    spool: Spool
    start: int
    stop: int
    items: bool = False

    @classmethod
    def of(cls, text: str, items: bool = False) -> "Text":
        """A string as it is, normalised. No line end is added."""
        return cls.from_blocks([normalize(text)], items)

    @classmethod
    def from_blocks(cls, blocks: Iterable[str], items: bool = False) -> "Text":
        spool = Spool(block.encode() for block in blocks)
        return cls(spool, 0, spool.size, items)

    @property
    def size(self) -> int:
        """The length in UTF-8 bytes."""
        return self.stop - self.start

    def part(self, start: int, stop: int) -> "Text":
        """The text between two byte positions."""
        return replace(self, start=self.start + start, stop=min(self.start + stop, self.stop))

    def read(self) -> str:
        return self.spool.read(self.start, self.stop).decode()

    def blocks(self) -> Iterator[str]:
        """The text in blocks of whole lines. A line longer than a block is cut between words."""
        return (chunk.decode() for chunk in self._chunks())

    def sample(self, size: int) -> Iterator[str]:
        """Evenly spaced blocks, of about `size` bytes in all."""
        stride = max(self.size // size, 1)
        for start in range(0, self.size, stride * BLOCK_BYTES):
            yield self.part(self._cut_before(start), self._cut_before(start + BLOCK_BYTES)).read()

    def lines(self) -> Iterator[str]:
        return split_lines(self.blocks(), "the text")

    def fingerprint(self) -> str:
        """A hash of the content, whatever files it came from."""
        digest = hashlib.sha256(bytes([self.items]))
        for chunk in self._chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def statistics(self) -> TextStatistics:
        seen = np.zeros(0x110000, bool)
        for block in self.sample(_STATISTICS_BYTES):
            seen[code_points(block)] = True
        return TextStatistics(self.size, int(np.count_nonzero(seen)))

    def _chunks(self) -> Iterator[bytes]:
        start = 0
        while start < self.size:
            stop = self._cut_before(start + BLOCK_BYTES, reach=BLOCK_BYTES - 1)
            yield self.spool.read(self.start + start, self.start + stop)
            start = stop

    def _cut_before(self, position: int, reach: int = 4096) -> int:
        """The last line start within reach of a position; failing that a word's, or a character's."""
        if not 0 < position < self.size:
            return min(position, self.size)
        first = max(position - reach, 0)
        window = self.spool.read(self.start + first, self.start + position + 1)
        if (found := window.rfind(b"\n", 0, -1)) >= 0:
            return first + found + 1
        if (found := window.rfind(b" ")) >= 0:
            return first + found
        while self.spool.read(self.start + position, self.start + position + 1)[0] & 0xC0 == 0x80:
            position -= 1
        return position


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def split_text(text: Text, share: float = 0.1, most: int = 200_000) -> tuple[Text, Text]:
    """Training and validation text. Validation gets about `share` of it, and about `most` bytes at most."""
    check_range("the validation share", share, 0.0001, 0.5)
    wanted = max(min(round(text.size * share), most), 2)
    if text.items and (parts := _split_items(text, wanted / max(text.size, 1))):
        return parts
    cut = text._cut_before(max(text.size - wanted, 0), reach=text.size // 4 if text.items else wanted // 2)
    if cut == 0:
        raise InputError(f"{text.size} bytes are too few to train and validate on: give more text")
    return text.part(0, cut), text.part(cut, text.size)


def _split_items(text: Text, share: float) -> tuple[Text, Text] | None:
    """Choose items by their hash: lists are often sorted, and an item's copies must stay on one side."""
    sampled = split_lines(text.sample(_STATISTICS_BYTES // 4), "the text")
    hashes = np.unique(np.fromiter(map(_hash, sampled), np.int64))
    if len(hashes) < 2:
        return None
    threshold = int(hashes[max(int(len(hashes) * share), 1)])
    held_out: list[str] = []

    def kept() -> Iterator[str]:
        for line in text.lines():
            if _hash(line) < threshold:
                held_out.append(line)
            else:
                yield line

    train, valid = (Text.from_blocks(join_lines(lines), items=True) for lines in (kept(), held_out))
    return (train, valid) if train.size and valid.size else None


def _hash(item: str) -> int:
    # A CRC is linear in its input; the multiplication scatters items that differ by little.
    return zlib.crc32(item.encode()) * 0x9E3779B1 & 0xFFFFFFFF
