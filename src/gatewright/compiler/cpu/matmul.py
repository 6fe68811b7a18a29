"""Matrix products, shared by all kernels of a dtype. Strides are in bytes."""

from collections.abc import Iterator
from itertools import product

from gatewright.compiler.cpu.builder import Module, Value, Variable, ceiling, share
from gatewright.compiler.cpu.int8 import write_int8
from gatewright.compiler.cpu.panels import Panels
from gatewright.compiler.cpu.target import Target

ROUTINES = ("multiply", "dot", "pack")

# A block of the left operand and a panel stay in the second-level cache together.
BLOCK_ROWS, BLOCK_DEPTH = 264, 384
_CHAINS = 8  # Sums that must be under way at once to hide the latency of a multiply-add.


def products(target: Target, dtype: str, int8: bool) -> Module:
    module, panels = Module(), Panels(target, dtype)
    _dot(module, panels)
    if int8:
        write_int8(module, panels)
        return module
    shapes = {
        shape
        for tile in (target.flat, target.tall)
        for shape in product(range(1, tile.rows + 1), range(1, tile.vectors + 1))
    }
    for shape in sorted(shapes):
        _tile(module, panels, *shape)
    _multiply(module, panels, sorted(shapes))
    panels.write_pack(module)
    return module


def _tile(module: Module, panels: Panels, rows: int, vectors: int) -> None:
    """The innermost loop: a block of results that stays in registers."""
    parameters = "i64 ptr i64 i64 ptr i64 i64 ptr ptr i64 i64 i64 i1"
    code = module.function(f"tile{rows}x{vectors}", parameters, attributes="noinline")
    depth, a, a_row, a_step, b, b_step, b_last, ahead, c, c_row, c_last, width, add = code.parameters
    lanes, type, size = panels.lanes, panels.type, panels.bytes
    zero = code.value(0, type)
    sums = {key: Variable(zero) for key in product(range(rows), range(vectors))}

    def accumulate(step: Value, into: dict[tuple[int, int], Variable]) -> None:
        offsets = [part * panels.bytes for part in range(vectors - 1)]
        columns = [(b + step * b_step + offset).load(type) for offset in (*offsets, b_last)]
        if rows > 1:  # One row is a plain stream, which the processor foresees.
            to_read, second_level, data = (code.value(flag, "i32") for flag in (0, 2, 1))
            code.call("void", "llvm.prefetch.p0", ahead + step * b_step, to_read, second_level, data)
        for row in range(rows):
            left = (a + step * a_step + a_row * row).load(panels.scalar).splat(lanes)
            for part, column in enumerate(columns):
                into[row, part].set(left * column + into[row, part].get())

    paired: Value | int = 0
    if len(sums) < _CHAINS:
        paired, odd_sums = depth & -2, {key: Variable(zero) for key in sums}
        with code.loop(0, paired, 2) as step:
            accumulate(step, sums)
            accumulate(step + 1, odd_sums)
        for key, total in sums.items():
            total.set(total.get() + odd_sums[key].get())
    with code.loop(paired, depth) as step:
        accumulate(step, sums)
    targets = {
        (row, part): c + c_row * row + (part * size if part < vectors - 1 else c_last) for row, part in sums
    }
    inside = code.lane_numbers(lanes) < width.min(lanes).convert("trunc", "i32").splat(lanes)
    mask = (code.value(1, "i32"), inside)
    # All loads come before all stores, since the last vector may overlap its neighbour.
    with code.when(add):
        for key, address in targets.items():
            if vectors == 1:
                old = code.call(type, f"llvm.masked.load.{zero.suffix}.p0", address, *mask, zero)
            else:
                old = address.load(type)
            sums[key].set(sums[key].get() + old)
    for key, address in targets.items():
        if vectors == 1:
            code.call("void", f"llvm.masked.store.{zero.suffix}.p0", sums[key].get(), address, *mask)
        else:
            address.store(sums[key].get())


def _multiply(module: Module, panels: Panels, shapes: list[tuple[int, int]]) -> None:
    """c = a @ b, or c += a @ b. A `b_row` of 0 means that b is packed.

    `turn` reverses the panels' order, so that a step starts with what the last one left in the cache.
    """
    code = module.function("multiply", panels.MULTIPLY_PARAMETERS)
    height, width, depth, a, a_row, a_step, b, b_row, c, c_row, add, flat, turn, rank, threads = (
        code.parameters
    )
    packed, size = b_row.eq(0), panels.size
    tile_rows = flat.select(panels.target.flat.rows, panels.target.tall.rows)
    parts = (packed | (height < 4 * tile_rows * threads)).select(panels.shares(width, threads), 1)
    by_rows = parts.eq(1)
    top, bottom = share(height, by_rows.select(rank, 0), by_rows.select(threads, 1))
    with (
        code.loop(top, bottom, block_rows := _even_block(bottom - top, BLOCK_ROWS)) as first_row,
        code.loop(
            0,
            depth.max(1),
            block_depth := _even_block(depth, (height > 2 * tile_rows).select(BLOCK_DEPTH, 1 << 14)),
        ) as level,
        panels.each(width, by_rows.select(0, rank), parts, flat, turn) as panel,
    ):
        rows, steps = (bottom - first_row).min(block_rows), (depth - level).min(block_depth)
        panel_bytes = panel.vectors * panels.bytes
        b_step, c_last = packed.select(panel_bytes, b_row), panel.last_column * size
        start = b + packed.select(panel.first * depth * panels.bytes, panel.column * size)
        right = (start + level * b_step, b_step, packed.select(b_step - panels.bytes, c_last))
        onward = packed.select(depth * b_step, panel_bytes)
        next_panel = right[0] + turn.select(0 - onward, onward)
        tiles = ceiling(rows, tile_rows)
        least = rows / tiles
        taller = rows - least * tiles
        with code.loop(0, tiles) as tile:
            row = first_row + tile * least + tile.min(taller)
            left = (a + (row * a_row + level * a_step), a_row, a_step)
            # Between them, a panel's tiles fetch the next panel.
            ahead = next_panel + (tile * 64).min(panel_bytes - 1)
            result = (c + (row * c_row + panel.column * size), c_row, c_last, width, add | (level > 0))
            shape = (least + (tile < taller).select(1, 0)) * 8 + panel.vectors
            for case in code.switch(shape, [rows * 8 + vectors for rows, vectors in shapes]):
                code.call("void", f"tile{case // 8}x{case % 8}", steps, *left, *right, ahead, *result)


def _even_block(size: Value, most: Value | int) -> Value:
    return ceiling(size, ceiling(size, most).max(1)).max(1)


def _dot(module: Module, panels: Panels) -> None:
    """c = a @ b straight from b's contiguous columns, for too few rows to repay packing; depth >= lanes."""
    code = module.function("dot", "i64 i64 i64 ptr i64 ptr i64 ptr i64 i64 i64")
    height, width, depth, a, a_row, b, b_column, c, c_row, rank, threads = code.parameters
    lanes, size, type = panels.lanes, panels.size, panels.type
    start, end = share(width, rank, threads)
    whole = (depth - 1) / lanes * lanes
    fresh = code.lane_numbers(lanes) >= (whole + lanes - depth).convert("trunc", "i32").splat(lanes)
    with code.loop(start, end, _CHAINS) as first, code.loop(0, height) as row:
        columns = [(first + index).min(end - 1) for index in range(_CHAINS)]
        sums = [Variable(code.value(0, type)) for _ in columns]

        def terms(offset: Value) -> Iterator[tuple[Variable, Value]]:
            left = (a + row * a_row + offset * size).load(type)
            for total, column in zip(sums, columns, strict=True):
                yield total, left * (b + column * b_column + offset * size).load(type) + total.get()

        with code.loop(0, whole, lanes) as offset:
            for total, grown in terms(offset):
                total.set(grown)
        for (total, grown), column in zip(terms(depth - lanes), columns, strict=True):
            (c + (row * c_row + column * size)).store(fresh.select(grown, total.get()).fold(Value.__add__))
