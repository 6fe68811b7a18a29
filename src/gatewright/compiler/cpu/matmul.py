"""Matrix products, shared by all kernels of a dtype. Strides are in bytes.

A matrix's columns are cut into vectors, the vectors into one share for each thread, and a share into panels
as wide as a register tile. The last vector overlaps its neighbour rather than pass the edge, so only a
matrix that is narrower than one vector needs a mask.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gatewright.compiler.cpu.builder import (
    SCALARS,
    SIZES,
    Function,
    Module,
    Value,
    Variable,
    ceiling,
    share,
    vector,
)
from gatewright.compiler.cpu.target import Target

# A block of the left operand and a panel stay in the second-level cache together.
BLOCK_ROWS, BLOCK_DEPTH = 264, 384
_DOT_COLUMNS = 8


class _Panel(NamedTuple):
    first: Value
    vectors: Value
    column: Value
    last_column: Value
    """Where the panel's last vector starts, counted from the panel's first column."""


class Products:
    """Writes `multiply`, `dot` and `pack`."""

    def __init__(self, target: Target, dtype: str) -> None:
        self.target = target
        self.lanes, self.size, self.scalar = target.lanes(dtype), SIZES[dtype], SCALARS[dtype]
        self.type = vector(self.lanes, self.scalar)
        self.bytes = target.vector_bytes
        self.module = Module()
        for rows in range(1, target.tile_rows + 1):
            for vectors in range(1, target.tile_vectors + 1):
                self._tile(rows, vectors)
        self._multiply()
        self._dot()
        self._pack()

    def _shares(self, width: Value, threads: Value) -> Value:
        """Threads share the columns if each gets two vectors or more, and otherwise the rows."""
        return (ceiling(width, self.lanes) >= 2 * threads).select(threads, 1)

    @contextmanager
    def _panels(
        self, code: Function, width: Value, part: Value, parts: Value, turn: Value
    ) -> Iterator[_Panel]:
        start, end = share(ceiling(width, self.lanes), part, parts)
        panels = ceiling(end - start, self.target.tile_vectors)
        with code.loop(0, panels) as index:
            first, last = share(end - start, turn.select(panels - 1 - index, index), panels)
            column = (start + first) * self.lanes
            last_column = ((last - first - 1) * self.lanes).min(width - self.lanes - column).max(0)
            yield _Panel(start + first, last - first, column, last_column)

    def _tile(self, rows: int, vectors: int) -> None:
        signature = (
            "i64",
            "ptr",
            "i64",
            "i64",
            "ptr",
            "i64",
            "i64",
            "ptr",
            "i64",
            "i64",
            "i64",
            "i1",
            "ptr",
            "i64",
        )
        code = self.module.function(f"tile{rows}x{vectors}", *signature, attributes="noinline")
        depth, a, a_row, a_step, b, b_step, b_last, c, c_row, c_last, width, add, ahead, ahead_step = (
            code.parameters
        )
        inside = code.lane_numbers(self.lanes) < width.min(self.lanes).convert("trunc", "i32").splat(
            self.lanes
        )
        zero = code.value(0, self.type)
        targets = {
            (row, part): c + (c_row * row + (c_last if part == vectors - 1 else part * self.bytes))
            for row in range(rows)
            for part in range(vectors)
        }
        sums = {key: Variable(zero) for key in targets}
        with code.loop(0, depth) as step:
            right = b + step * b_step
            columns = [(right + part * self.bytes).load(self.type) for part in range(vectors - 1)]
            columns.append((right + b_last).load(self.type))
            self._prefetch(ahead + step * ahead_step)
            for row in range(rows):
                left = (a + step * a_step + a_row * row).load(self.scalar).splat(self.lanes)
                for part, column in enumerate(columns):
                    sums[row, part].set(left * column + sums[row, part].get())
        alignment = code.value(1, "i32")
        with code.when(add):
            for key, address in targets.items():
                if vectors == 1:
                    old = code.call(
                        self.type, f"llvm.masked.load.{zero.suffix}.p0", address, alignment, inside, zero
                    )
                else:
                    old = address.load(self.type)
                sums[key].set(sums[key].get() + old)
        for key, address in targets.items():
            if vectors == 1:
                code.call(
                    "void", f"llvm.masked.store.{zero.suffix}.p0", sums[key].get(), address, alignment, inside
                )
            else:
                address.store(sums[key].get())

    def _prefetch(self, address: Value) -> None:
        read, second_level, data = (address.code.value(flag, "i32") for flag in (0, 2, 1))
        address.code.call("void", "llvm.prefetch.p0", address, read, second_level, data)

    def _multiply(self) -> None:
        """c = a @ b, or c += a @ b. A `b_row` of 0 means that b is packed. `turn` reverses the panels' order,
        so that a step starts with what the last one left in the cache.
        """
        signature = (
            "i64",
            "i64",
            "i64",
            "ptr",
            "i64",
            "i64",
            "ptr",
            "i64",
            "ptr",
            "i64",
            "i1",
            "i1",
            "i64",
            "i64",
        )
        code = self.module.function("multiply", *signature)
        height, width, depth, a, a_row, a_step, b, b_row, c, c_row, add, turn, rank, threads = code.parameters
        packed = b_row.eq(0)
        tile_rows, tile_vectors = self.target.tile_rows, self.target.tile_vectors
        parts = (packed | (height < 4 * tile_rows * threads)).select(self._shares(width, threads), 1)
        by_rows = parts.eq(1)
        top, bottom = share(height, by_rows.select(rank, 0), by_rows.select(threads, 1))
        block_depth = ceiling(
            depth, ceiling(depth, (height > tile_rows).select(BLOCK_DEPTH, depth).max(1)).max(1)
        ).max(1)
        block_rows = ceiling(bottom - top, ceiling(bottom - top, BLOCK_ROWS).max(1)).max(1)
        with (
            code.loop(top, bottom, block_rows) as first_row,
            code.loop(0, depth.max(1), block_depth) as level,
        ):
            rows, steps = (bottom - first_row).min(block_rows), (depth - level).min(block_depth)
            tiles = ceiling(rows, tile_rows)
            least = rows / tiles
            with self._panels(code, width, by_rows.select(0, rank), parts, turn) as panel:
                b_step = packed.select(panel.vectors * self.bytes, b_row)
                right = b + (
                    packed.select(panel.first * depth * self.bytes, panel.column * self.size) + level * b_step
                )
                c_last = panel.last_column * self.size
                b_last = packed.select(b_step - self.bytes, c_last)
                # Between them, a panel's tiles fetch the next panel.
                onward = packed.select(depth * b_step, panel.vectors * self.bytes)
                following = right + turn.select(0 - onward, onward)
                row = Variable(first_row)
                with code.loop(0, tiles) as tile:
                    count = least + (tile < rows - least * tiles).select(1, 0)
                    line = (tile * 64).min(panel.vectors * self.bytes - 1)
                    arguments = (
                        *(
                            steps,
                            a + (row.get() * a_row + level * a_step),
                            a_row,
                            a_step,
                            right,
                            b_step,
                            b_last,
                        ),
                        *(
                            c + (row.get() * c_row + panel.column * self.size),
                            c_row,
                            c_last,
                            width,
                            add | (level > 0),
                        ),
                        *(following + line, b_step),
                    )
                    for case in code.switch(
                        (count - 1) * tile_vectors + panel.vectors - 1, range(tile_rows * tile_vectors)
                    ):
                        code.call(
                            "void", f"tile{case // tile_vectors + 1}x{case % tile_vectors + 1}", *arguments
                        )
                    row.set(row.get() + count)

    def _dot(self) -> None:
        """c = a @ b straight from b's contiguous columns, for too few rows to repay packing; depth >= lanes."""
        code = self.module.function(
            "dot", "i64", "i64", "i64", "ptr", "i64", "ptr", "i64", "ptr", "i64", "i64", "i64"
        )
        height, width, depth, a, a_row, b, b_column, c, c_row, rank, threads = code.parameters
        start, end = share(width, rank, threads)
        whole = (depth - 1) / self.lanes * self.lanes
        fresh = code.lane_numbers(self.lanes) >= (whole + self.lanes - depth).convert("trunc", "i32").splat(
            self.lanes
        )
        with code.loop(start, end, _DOT_COLUMNS) as first, code.loop(0, height) as row:
            columns = [(first + index).min(end - 1) for index in range(_DOT_COLUMNS)]
            sums = [Variable(code.value(0, self.type)) for _ in columns]

            def terms(offset: Value) -> Iterator[tuple[Variable, Value]]:
                left = (a + row * a_row + offset * self.size).load(self.type)
                for total, column in zip(sums, columns, strict=True):
                    yield (
                        total,
                        left * (b + column * b_column + offset * self.size).load(self.type) + total.get(),
                    )

            with code.loop(0, whole, self.lanes) as offset:
                for total, grown in terms(offset):
                    total.set(grown)
            for (total, grown), column in zip(terms(depth - self.lanes), columns, strict=True):
                (c + (row * c_row + column * self.size)).store(
                    fresh.select(grown, total.get()).fold(Value.__add__)
                )

    def _pack(self) -> None:
        """Lays out b for `multiply` by `users` threads. Each of `threads` packs a share."""
        code = self.module.function("pack", "i64", "i64", "ptr", "i64", "i64", "ptr", "i64", "i64", "i64")
        width, depth, b, b_row, b_column, packed, users, rank, threads = code.parameters
        parts = self._shares(width, users)
        start, end = share(ceiling(width, self.lanes), rank, threads)
        with (
            code.loop(0, parts) as part,
            self._panels(code, width, part, parts, code.value(0, "i1")) as panel,
        ):
            with code.when((panel.first >= start) & (panel.first < end)):
                base, stride = packed + panel.first * depth * self.bytes, panel.vectors * self.bytes
                copy = b_column.eq(self.size) & (width >= self.lanes)
                with code.when(copy), code.loop(0, depth) as step, code.loop(0, panel.vectors) as index:
                    column = panel.column + (index * self.lanes).min(panel.last_column)
                    (base + step * stride + index * self.bytes).store(
                        (b + step * b_row + column * self.size).load(self.type)
                    )
                with code.when(copy ^ 1), code.loop(0, panel.vectors) as index:
                    column = panel.column + (index * self.lanes).min(panel.last_column)
                    sources = [b + (column + lane).min(width - 1) * b_column for lane in range(self.lanes)]
                    self._gather(sources, b_row, depth, base + index * self.bytes, stride)

    def _gather(self, columns: list[Value], b_row: Value, depth: Value, packed: Value, stride: Value) -> None:
        code = packed.code
        turnable = b_row.eq(self.size) & (depth >= self.lanes)
        with code.when(turnable), code.loop(0, depth, self.lanes) as block:
            first = block.min(depth - self.lanes)
            rows = _transposed([(column + first * self.size).load(self.type) for column in columns])
            for index, row in enumerate(rows):
                (packed + (first + index) * stride).store(row)
        with code.when(turnable ^ 1), code.loop(0, depth) as step:
            for lane, column in enumerate(columns):
                (packed + step * stride + lane * self.size).store((column + step * b_row).load(self.scalar))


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
