"""A text as token ids, in the narrowest type that holds them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gatewright.text.corpus import Text
from gatewright.text.spool import Spool
from gatewright.text.tokens import END, UNKNOWN, Tokenizer

_SCAN_TOKENS = 1 << 20


@dataclass(frozen=True, eq=False)
class TokenIds:
    """Every token of a text, line ends included. Reading holds no memory beyond what it returns."""

    spool: Spool
    dtype: np.dtype
    counts: np.ndarray  # How often each id occurs.
    size: int  # The text's length in UTF-8 bytes.
    items: bool

    def __len__(self) -> int:
        return self.spool.size // self.dtype.itemsize

    @property
    def unknown(self) -> int:
        return int(self.counts[UNKNOWN])

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = len(self) if stop is None else min(stop, len(self))
        return np.frombuffer(self._bytes(start, stop), self.dtype).astype(np.int64)

    def windows(self, starts: Sequence[int] | np.ndarray, length: int) -> np.ndarray:
        """[len(starts), length] ids. Position -1 is the start token, and the text wraps round at its end."""
        rows = b"".join([self._window(start, length) for start in np.asarray(starts).tolist()])
        return np.frombuffer(rows, self.dtype).reshape(len(starts), length).astype(np.int64)

    def line_starts(self) -> np.ndarray:
        """Where each line starts, and last where the text ends."""
        after_ends = [
            np.flatnonzero(self.read(start, start + _SCAN_TOKENS) == END) + start + 1
            for start in range(0, len(self), _SCAN_TOKENS)
        ]
        starts = np.concatenate([np.zeros(1, np.int64), *after_ends])
        return starts if starts[-1] == len(self) else np.append(starts, len(self))

    def _bytes(self, start: int, stop: int) -> bytes:
        return self.spool.read(start * self.dtype.itemsize, stop * self.dtype.itemsize)

    def _window(self, start: int, length: int) -> bytes:
        wanted = length * self.dtype.itemsize
        window = b""
        if start == -1:
            window, start = np.array(END, self.dtype).tobytes(), 0
        start %= len(self)
        window += self._bytes(start, start + length)
        while len(window) < wanted:
            window += self._bytes(0, length)
        return window[:wanted]


def encode_text(text: Text, tokenizer: Tokenizer) -> TokenIds:
    dtype = np.min_scalar_type(len(tokenizer) - 1)
    counts = np.zeros(len(tokenizer), np.int64)

    def chunks() -> Iterator[bytes]:
        for block in text.blocks():
            ids = tokenizer.encode_clean(block)
            counts[:] += np.bincount(ids, minlength=len(counts))
            yield ids.astype(dtype).tobytes()

    return TokenIds(Spool(chunks()), dtype, counts, text.size, text.items)
