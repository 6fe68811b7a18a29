"""Operations that combine elements: reductions, running sums and matrix products."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import groupby
from math import prod
from typing import NamedTuple

import numpy as np

from gatewright.compiler.graph import UPSTREAM, Matrix, Node, total_width
from gatewright.compiler.record import View
from gatewright.compiler.symbols import MOST_RUNS, ROW_MASK, Algebra, Names, Symbol, names_of, row_axis
from gatewright.errors import CompileError

_LEAST_STRETCH = 4


class Weight(Symbol):
    """A tensor that is the same at every step. As a matrix it needs no names, so they are made on demand."""

    def __init__(self, algebra: Algebra, view: View, name: Callable[[View], Names]) -> None:
        self.algebra = algebra
        self.view = view
        self._name = name

    @cached_property
    def names(self) -> Names:
        return self._name(self.view)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape


class Block(NamedTuple):
    left: tuple[Node, ...]
    right: tuple[Node, ...]
    offset: int
    row_stride: int


class Total(NamedTuple):
    """A sum over the batch's rows, as outer products that fill a contiguous tensor.

    Its first axis holds terms that are still to be added up; the other axes are the result's.
    """

    terms: int
    blocks: list[Block]


def reduced(op: str, x: Symbol, dims: Sequence[int] | int | None, keepdim: bool = True) -> Symbol:
    """`op`, "sum" or "amax", within each row."""
    algebra, graph = x.algebra, x.algebra.graph
    axes = _axes(x, dims)
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    names = np.moveaxis(x.names, axes, range(-len(axes), 0)).reshape(*kept, -1)
    pairwise = "add" if op == "sum" else "maximum"

    def combined(nodes: Sequence[Node]) -> Node:
        return reduce(lambda a, b: graph.pointwise(pairwise, [a, b], algebra.dtype), nodes)

    def of_vector(vector: Names) -> Names:
        by_width: dict[int, list[Node]] = {}
        for piece in algebra.pieces(vector):
            by_width.setdefault(piece.width, []).append(graph.cast(piece, algebra.dtype))
        parts = [graph.along_row(op, graph.spread(combined(same), width)) for width, same in by_width.items()]
        return names_of(combined(parts), 1)

    count = _vector_count(algebra, names)
    if count <= MOST_RUNS and names.shape[-1] >= count:
        result = algebra.each_vector(names, 1, of_vector).names[..., 0]
    else:
        result = _folded(pairwise, Symbol(algebra, names)).names
    return Symbol(algebra, np.expand_dims(result, axes) if keepdim else result)


def _folded(op: str, x: Symbol) -> Symbol:
    """Reduces many vectors at once along the last axis, by laying stretches of them over each other."""
    size = x.shape[-1]
    if size <= MOST_RUNS:
        terms = [Symbol(x.algebra, x.names[..., index]) for index in range(size)]
    else:
        names, stretch = x.stored().names, max(size // MOST_RUNS, _LEAST_STRETCH)
        *whole, rest = (
            Symbol(x.algebra, part) for part in np.split(names, range(stretch, size + 1, stretch), -1)
        )
        shorter = reduce(lambda a, b: a.apply(op, b), whole)
        terms = [_folded(op, part) for part in (shorter, rest) if part.shape[-1]]
    return reduce(lambda a, b: a.apply(op, b), terms)


def _vector_count(algebra: Algebra, names: Names) -> int:
    """How many vectors along the last axis each row of the batch has."""
    batched = row_axis(names) is not None or names.shape[:-1][:1] == (algebra.rows,)
    return prod(names.shape[:-1]) // (algebra.rows if batched else 1)


def summed(x: Symbol, dims: Sequence[int] | int | None = None, keepdim: bool = False) -> Symbol | Total:
    """A sum within each row or, for a weight's gradient, over the batch."""
    axes, axis = _axes(x, dims), row_axis(x.names)
    if axis is None:  # Constants bear no row's name, as in the gradient of columns that nothing uses.
        axis = next((other for other in axes if x.shape[other] == x.algebra.rows), None)
    if axis not in axes or axis is None:
        return reduced("sum", x, axes, keepdim)
    row = Symbol(x.algebra, x.algebra.one_row(x.names, axis))
    if prod(row.shape[other] for other in axes) > 1:
        row = reduced("sum", row, axes)
    one = x.algebra.graph.const(1, x.algebra.graph.dtype)
    vector = row.names.reshape(-1)
    return Total(1, [Block((one,), right, at, len(vector)) for at, right in _operands(x.algebra, vector)])


def counted(x: Symbol, dims: Sequence[int] | int | None) -> int:
    return prod(x.shape[axis] for axis in _axes(x, dims))


def cumulative(x: Symbol, dim: int) -> Symbol:
    algebra, graph = x.algebra, x.algebra.graph

    def of_vector(vector: Names) -> Names:
        # The gradient of a running sum is a running sum of a flipped vector.
        flipped = (np.diff(vector) < 0).sum() * 2 > len(vector)
        direction = -1 if flipped else 1
        before, parts = graph.zero, []
        for piece in algebra.pieces(vector[::direction])[::direction]:
            own = graph.along_row("reverse_cumsum" if flipped else "cumsum", graph.cast(piece, algebra.dtype))
            running = graph.pointwise("add", [own, before], algebra.dtype)
            before = graph.slice(running, 0 if flipped else piece.width - 1, 1)
            parts.append(names_of(running, piece.width)[::direction])
        return np.concatenate(parts)

    result, size = x.moved(lambda names: np.moveaxis(names, dim, -1)), x.shape[dim]
    if _vector_count(algebra, result.names) <= MOST_RUNS:
        result = algebra.each_vector(result.names, size, of_vector)
    else:
        for reach in (1 << power for power in range((size - 1).bit_length())):
            result = result.stored()
            result += result.padded([reach, -reach], 0)
    return result.moved(lambda names: np.moveaxis(names, -1, dim))


def matmul(a: Symbol, b: Symbol) -> Symbol | Total:
    """The product of two matrices, or of two stacks of them."""
    algebra = a.algebra
    if isinstance(b, Weight) and not (isinstance(a, Weight) and b.shape[-1] == algebra.rows):
        return _times_weight(a.names, b.view, algebra)
    if isinstance(a, Weight):
        view = a.view._replace(shape=_swap(a.view.shape), strides=_swap(a.view.strides))
        return _times_weight(b.names.swapaxes(-1, -2), view, algebra).moved(lambda n: n.swapaxes(-1, -2))
    if row_axis(a.names) == a.names.ndim - 1 or row_axis(b.names) == b.names.ndim - 2:
        return _outer_sum(a, b)
    return reduced("sum", a.moved(lambda n: n[..., None]) * b.moved(lambda n: n[..., None, :, :]), -2, False)


def _times_weight(names: Names, weight: View, algebra: Algebra) -> Symbol:
    width = weight.shape[-1]
    if _vector_count(algebra, names) > MOST_RUNS:
        names = Symbol(algebra, names).stored().names

    def times(names: Names, offset: int) -> Names:
        matrix = Matrix(weight.slot, offset, *weight.strides[-2:])
        return algebra.each_vector(
            names,
            width,
            lambda vector: names_of(algebra.graph.product(algebra.pieces(vector), matrix, width), width),
        ).names

    if str(weight.dtype).removeprefix("torch.float") != algebra.graph.dtype.removeprefix("f"):
        raise CompileError("multiplies matrices at another precision than the input's")
    if names.ndim == 2:
        return Symbol(algebra, times(names, weight.offset))
    offsets = (weight.offset + index * weight.strides[0] for index in range(len(names)))
    return Symbol(algebra, np.stack([times(*pair) for pair in zip(names, offsets, strict=True)]))


def _outer_sum(a: Symbol, b: Symbol) -> Total:
    algebra = a.algebra
    if prod(a.shape[:-2]) * a.shape[-1] > MOST_RUNS * algebra.rows:
        a, b = a.stored(), b.stored()
    left, right = a.names.reshape(-1, *a.shape[-2:]), b.names.reshape(-1, *b.shape[-2:])
    left_rows, right_rows = (left & ROW_MASK).max(axis=(0, 1)), (right & ROW_MASK).max(axis=(0, 2))
    if left_rows.any() and right_rows.any() and (left_rows != right_rows).any():
        raise CompileError("mixes the rows of the batch")
    labels = left_rows | right_rows
    left, right = algebra.one_row(left | labels, 2), algebra.one_row(right | labels[:, None], 1)
    (stack, height, terms), width = left.shape, right.shape[2]
    blocks = [
        Block(left_pieces, right_pieces, ((term * stack + index) * height + row) * width + column, width)
        for term in range(terms)
        for index in range(stack)
        for row, left_pieces in _operands(algebra, left[index, :, term])
        for column, right_pieces in _operands(algebra, right[index, term])
    ]
    return Total(terms, blocks)


def _operands(algebra: Algebra, vector: Names) -> list[tuple[int, tuple[Node, ...]]]:
    """Gradients stay side by side, as the loop's products have them; forward values are each on the tape."""
    pieces = [algebra.graph.cast(piece, algebra.graph.dtype) for piece in algebra.pieces(vector)]
    operands, start = [], 0
    for is_gradient, group in groupby(pieces, lambda piece: bool(piece.kinds & UPSTREAM)):
        for operand in [tuple(group)] if is_gradient else [(piece,) for piece in group]:
            operands.append((start, operand))
            start += total_width(operand)
    return operands


def _axes(x: Symbol, dims: Sequence[int] | int | None) -> tuple[int, ...]:
    dims = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return tuple(sorted(dim % len(x.shape) for dim in dims))


def _swap(values: tuple[int, ...]) -> tuple[int, ...]:
    return (*values[:-2], values[-1], values[-2])
