"""Where a kernel's packed weights and totals lie, and a pool for all its memory."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewright.compiler import forks
from gatewright.compiler.kernel import SIZES, Accumulate, Kernel, Product
from gatewright.compiler.layout import LINE, Regions, whole_lines

_MOST_POOLED_BYTES = 512 << 20


class Layout(Regions):
    """A team of threads has the regions `step` and `chunk`, then its totals."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.arrays)
        size = SIZES[kernel.dtype]
        self.total_starts, self.total_bytes = _one_after_another([count * size for _, count in kernel.totals])
        self.products = [stage for stage in kernel.stages if isinstance(stage, Product)]
        # Two rows more leave room for the scales and the padding of eight-bit weights.
        packed = {stage: whole_lines(stage.width * size) * (stage.depth + 2) for stage in self.products}
        (_, *self.packed_starts), self.packed_bytes = _one_after_another([LINE, *packed.values()])
        self.loop_bytes = sum(packed[stage] for stage in self.products if stage in kernel.loop)
        self.row_work = self.packed_bytes + sum(self.row_bytes.values()) * 16
        self.row_work += sum(s.height * s.width * size for s in kernel.after if isinstance(s, Accumulate))


def _one_after_another(sizes: Sequence[int]) -> tuple[list[int], int]:
    starts = np.cumsum([0, *map(whole_lines, sizes)]).tolist()
    return starts[:-1], starts[-1]


class Block:
    def __init__(self, size: int) -> None:
        self.size = size
        memory = np.empty(size + LINE, np.uint8)  # With room to align the start.
        self.bytes = memory[-memory.ctypes.data % LINE :]
        self.address = self.bytes.ctypes.data


class Pool:
    """Fresh memory costs a page fault for each page, which can take longer than the kernel's arithmetic."""

    def __init__(self) -> None:
        self._empty()
        forks.in_child(self._empty)  # Another thread may have been inside the lock.

    def _empty(self) -> None:
        self._free: list[Block] = []
        self._size = 0
        self._lock = threading.RLock()  # The collector may give a block back at any moment.

    def take(self, size: int) -> Block:
        with self._lock:
            for block in reversed(self._free):
                if size <= block.size <= 2 * size + (1 << 16):
                    self._free.remove(block)
                    self._size -= block.size
                    return block
        return Block(size + size // 16)

    def give(self, block: Block) -> None:
        with self._lock:
            self._free.append(block)
            self._size += block.size
            while len(self._free) > 64 or self._size > _MOST_POOLED_BYTES:
                self._size -= self._free.pop(0).size

    def lend(self, size: int) -> NDArray[Any]:
        """Memory that returns to the pool when the array is collected."""
        block = self.take(size)
        # Through a buffer, so that views of the array keep it, and not the block, alive.
        array = np.frombuffer(block.bytes[:size].data, np.uint8)
        weakref.finalize(array, self.give, block).atexit = False
        return array
