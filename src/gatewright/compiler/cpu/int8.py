"""`pack` and `multiply` for decoding with weights in eight bits. Their arguments are those in `matmul`.

Each column of weights has a scale. Each row of the left operand is rounded to twelve bits, so that the sums
are of integers. A packed vector of columns holds its scales, then its weights with two rows interleaved,
which is what the processor's multiply-and-add-pairs instruction takes.
"""

from gatewright.compiler.cpu.builder import Module, Value, Variable, ceiling, share, vector
from gatewright.compiler.cpu.panels import Panels

_MOST_WEIGHT, _MOST_OPERAND = 127, 2047
_BLOCK_DEPTH = 4096  # No sum of this many products overflows 32 bits.
_BLOCK_ROWS = 8
_UNROLLED = 8


def write_int8(module: Module, panels: Panels) -> None:
    _pack(module, panels)
    _multiply(module, panels)


def _packed_vector(panels: Panels, packed: Value, depth: Value, index: Value) -> tuple[Value, Value]:
    """The addresses of its scales and of its weights."""
    scales = packed + index * (panels.size + ceiling(depth, _UNROLLED) * _UNROLLED) * panels.lanes
    return scales, scales + panels.size * panels.lanes


def _pack(module: Module, panels: Panels) -> None:
    code, lanes = module.function("pack", panels.PACK_PARAMETERS), panels.lanes
    width, depth, b, b_row, b_column, packed, _, _, rank, threads = code.parameters
    pair = vector(lanes, "i16")
    with code.loop(*share(ceiling(width, lanes), rank, threads)) as index:
        scales, weights = _packed_vector(panels, packed, depth, index)
        columns = [b + (index * lanes + lane).min(width - 1) * b_column for lane in range(lanes)]
        largest = Variable(code.value(1e-30, panels.type))
        for _, row in panels.rows(columns, b_row, depth):
            largest.set(largest.get().intrinsic("maximum", row.intrinsic("fabs")))
        scales.store(largest.get() / _MOST_WEIGHT)
        inverse = _MOST_WEIGHT / largest.get()
        with code.loop(0, ceiling(depth, _UNROLLED) * _UNROLLED, 2) as step:
            (weights + step * lanes).store(code.value(0, pair))
        for step, row in panels.rows(columns, b_row, depth):
            address, shift = weights + (step & -2) * lanes, ((step & 1) * 8).convert("trunc", "i16")
            address.store(address.load(pair) | (_rounded(row * inverse) & 255) << shift.splat(lanes))


def _rounded(values: Value) -> Value:
    return values.intrinsic("rint").convert("fptosi", "i32").convert("trunc", "i16")


def _multiply(module: Module, panels: Panels) -> None:
    code, lanes, size = module.function("multiply", panels.MULTIPLY_PARAMETERS), panels.lanes, panels.size
    height, width, depth, a, a_row, _, b, _, c, c_row, _, _, turn, rank, threads = code.parameters
    operands = code.allocate(f"[{_BLOCK_ROWS * (_BLOCK_DEPTH + _UNROLLED)} x i16]")
    operand_scales = code.allocate(f"[{_BLOCK_ROWS} x {panels.scalar}]")
    start, end = share(ceiling(width, lanes), rank, threads)
    with code.loop(0, height, _BLOCK_ROWS) as top, code.loop(0, depth, _BLOCK_DEPTH) as level:
        rows, steps = (height - top).min(_BLOCK_ROWS), (depth - level).min(_BLOCK_DEPTH)

        def operand(row: Value) -> Value:
            return operands + row * (2 * (_BLOCK_DEPTH + _UNROLLED))

        with code.loop(0, rows) as row:
            scale = _round_row(panels, a + (top + row) * a_row + level * size, steps, operand(row))
            (operand_scales + row * size).store(scale)
        with code.loop(start, end) as tick, code.loop(0, rows) as row:
            index = turn.select(start + end - 1 - tick, tick)
            scales, weights = _packed_vector(panels, b, depth, index)
            sums = _sums(operand(row), weights + level * lanes, steps, lanes).convert("sitofp", panels.scalar)
            scale = (operand_scales + row * size).load(panels.scalar).splat(lanes) * scales.load(panels.type)
            # The kernel's own rows are padded to whole vectors.
            result = c + (top + row) * c_row + index * (lanes * size)
            result.store(sums * scale + (level > 0).select(result.load(panels.type), 0))


def _round_row(panels: Panels, source: Value, steps: Value, target: Value) -> Value:
    """Returns the scale."""
    code, lanes = source.code, panels.lanes
    largest = Variable(code.value(1e-30, panels.type))
    for step, width in code.vectors(steps, lanes):
        values = (source + step * panels.size).load(vector(width, panels.scalar))
        largest.set(largest.get().intrinsic("maximum", values.intrinsic("fabs").splat(lanes)))
    scale = largest.get().fold(lambda a, b: a.intrinsic("maximum", b)) / _MOST_OPERAND
    inverse = 1 / scale
    for step, width in code.vectors(steps, lanes):
        values = (source + step * panels.size).load(vector(width, panels.scalar))
        (target + 2 * step).store(_rounded(values * inverse.splat(width)))
    return scale


def _sums(operand: Value, weights: Value, steps: Value, lanes: int) -> Value:
    """Past the last step the weights are zero, so the operand there may be anything."""
    code = operand.code
    sums = [Variable(code.value(0, vector(lanes, "i32"))) for _ in range(_UNROLLED // 2)]
    with code.loop(0, steps, _UNROLLED) as step:
        for index, total in enumerate(sums):
            left = (operand + 2 * step + 4 * index).load("i32").splat(lanes)
            left = code.emit(vector(2 * lanes, "i16"), f"bitcast {left} to {vector(2 * lanes, 'i16')}")
            right = (weights + (step + 2 * index) * lanes).load(vector(2 * lanes, "i8"))
            terms = left.convert("sext", "i32") * right.convert("sext", "i32")
            even, odd = (terms.shuffle(terms, range(first, 2 * lanes, 2)) for first in (0, 1))
            total.set(total.get() + (even + odd))
    return (sums[0].get() + sums[1].get()) + (sums[2].get() + sums[3].get())
