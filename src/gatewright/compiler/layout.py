"""Where a kernel's own arrays lie."""

from collections.abc import Sequence

from gatewright.compiler.kernel import CARRY, CHUNK, SIZES, STEP, TAPE, Array

LINE = 64


def whole_lines(size: int) -> int:
    return -(-size // LINE) * LINE


class Regions:
    """Each region holds its arrays one after another, each with room for the region's rows.

    `starts` and `strides` are in bytes a row. The region `step` also holds both copies of each carry.
    """

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.strides: dict[int, int] = {}
        self.starts: dict[int, int] = {}
        self.row_bytes = {STEP: 0, CHUNK: 0, TAPE: 0}
        for index, array in sorted(enumerate(arrays), key=lambda pair: pair[1]):
            region = region_of(array)
            if region in self.row_bytes:
                stride = whole_lines(array.width * SIZES[array.dtype])
                # Rows that lie a large power of two apart would compete for the same cache sets.
                self.strides[index] = stride + LINE * (stride % 512 == 0)
                self.starts[index] = self.row_bytes[region]
                self.row_bytes[region] += self.strides[index] * (2 if array.kind == CARRY else 1)


def region_of(array: Array) -> str:
    return STEP if array.kind == CARRY else array.kind
