"""Bytes that stay in memory while they are few, and move to a temporary file when they are many."""

import tempfile
import threading
import weakref
from collections.abc import Iterable

from gatewright.errors import GatewrightError

MEMORY_BYTES = 1 << 24


class Spool:
    """Written once, then read anywhere. The file is not mapped: touched pages would count as resident."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        for chunk in chunks:
            try:
                self._file.write(chunk)
                self._file.flush()
            except OSError as error:
                raise GatewrightError(
                    f"cannot write a temporary file ({error.strerror}): free some space, or set TMPDIR"
                ) from None
        self.size = self._file.tell()

    def read(self, start: int, stop: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(max(stop - start, 0))

    def __reduce__(self) -> tuple[type, tuple[list[bytes]]]:
        return Spool, ([self.read(0, self.size)],)
