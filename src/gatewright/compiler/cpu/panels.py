"""How a weight matrix is cut up for products, and the routine that packs it that way.

Its columns are cut into vectors, the vectors into one share for each thread, and a share into panels as wide
as a register tile. The last vector overlaps its neighbour rather than pass the edge, so only a matrix that
is narrower than one vector needs a mask. Strides are in bytes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gatewright.compiler.cpu.builder import SCALARS, Module, Value, ceiling, share, vector
from gatewright.compiler.cpu.target import Target
from gatewright.compiler.kernel import SIZES


class Panel(NamedTuple):
    first: Value
    vectors: Value
    column: Value
    last_column: Value
    """Where the panel's last vector starts, counted from the panel's first column."""


class Panels:
    """A packed panel holds its rows one after another."""

    PACK_PARAMETERS = "i64 i64 ptr i64 i64 ptr i1 i64 i64 i64"
    MULTIPLY_PARAMETERS = "i64 i64 i64 ptr i64 i64 ptr i64 ptr i64 i1 i1 i1 i64 i64"

    def __init__(self, target: Target, dtype: str) -> None:
        self.target, self.bytes = target, target.vector_bytes
        self.lanes, self.size, self.scalar = target.lanes(dtype), SIZES[dtype], SCALARS[dtype]
        self.type = vector(self.lanes, self.scalar)

    def shares(self, width: Value, threads: Value) -> Value:
        """Threads share the columns if each gets two vectors or more, and otherwise the rows."""
        return (ceiling(width, self.lanes) >= 2 * threads).select(threads, 1)

    @contextmanager
    def each(self, width: Value, part: Value, parts: Value, flat: Value, turn: Value) -> Iterator[Panel]:
        start, end = share(ceiling(width, self.lanes), part, parts)
        panels = ceiling(end - start, flat.select(self.target.flat.vectors, self.target.tall.vectors))
        with width.code.loop(0, panels) as index:
            first, last = share(end - start, turn.select(panels - 1 - index, index), panels)
            column = (start + first) * self.lanes
            last_column = ((last - first - 1) * self.lanes).min(width - self.lanes - column).max(0)
            yield Panel(start + first, last - first, column, last_column)

    def write_pack(self, module: Module) -> None:
        """Lays out b for `multiply` by `users` threads. Each of `threads` packs a share."""
        code = module.function("pack", self.PACK_PARAMETERS)
        width, depth, b, b_row, b_column, packed, flat, users, rank, threads = code.parameters
        parts = self.shares(width, users)
        start, end = share(ceiling(width, self.lanes), rank, threads)
        with (
            code.loop(0, parts) as part,
            self.each(width, part, parts, flat, code.value(0, "i1")) as panel,
            code.when((panel.first >= start) & (panel.first < end)),
        ):
            base = packed + panel.first * depth * self.bytes
            stride = panel.vectors * self.bytes
            copy = b_column.eq(self.size) & (width >= self.lanes)
            with code.when(copy), code.loop(0, depth) as step, code.loop(0, panel.vectors) as index:
                source = b + step * b_row + self._column(panel, index) * self.size
                (base + step * stride + index * self.bytes).store(source.load(self.type))
            with code.when(copy ^ 1), code.loop(0, panel.vectors) as index:
                first = self._column(panel, index)
                columns = [b + (first + lane).min(width - 1) * b_column for lane in range(self.lanes)]
                target = base + index * self.bytes
                for step, row in self.rows(columns, b_row, depth):
                    (target + step * stride).store(row)

    def _column(self, panel: Panel, index: Value) -> Value:
        return panel.column + (index * self.lanes).min(panel.last_column)

    def rows(self, columns: list[Value], b_row: Value, depth: Value) -> Iterator[tuple[Value, Value]]:
        """Each row of some columns, as a vector; a row may come twice."""
        code = depth.code
        turnable = b_row.eq(self.size) & (depth >= self.lanes)
        with code.when(turnable), code.loop(0, depth, self.lanes) as block:
            first = block.min(depth - self.lanes)
            rows = _transposed([(column + first * self.size).load(self.type) for column in columns])
            for index, row in enumerate(rows):
                yield first + index, row
        with code.when(turnable ^ 1), code.loop(0, depth) as step:
            row = code.value(0, self.type)
            for lane, column in enumerate(columns):
                row = row.inserted((column + step * b_row).load(self.scalar), lane)
            yield step, row


def _transposed(rows: list[Value]) -> list[Value]:
    """Swaps the off-diagonal blocks of every size in turn."""
    lanes = len(rows)
    for block in (1 << power for power in range(lanes.bit_length() - 1)):
        low = [lane - block + lanes if lane & block else lane for lane in range(lanes)]
        high = [pick + block for pick in low]
        rows = [
            rows[index & ~block].shuffle(rows[index | block], high if index & block else low)
            for index in range(lanes)
        ]
    return rows
