"""Tensors whose elements name where they come from: a node, a column of it and a row of the batch.

Slicing, reshaping, joining and broadcasting then need no rules: torch moves the names as it moves numbers.
Arithmetic cuts its arguments into runs of neighbouring columns and makes a node for each run.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gatewright.compiler.graph import Graph, Node, total_width
from gatewright.errors import CompileError

Names = NDArray[np.int64]
"""node << 44 | column << 8 | row. Rows count from 1; 0 stands for every row. All zero is the constant 0."""

_COLUMN_SHIFT, _NODE_SHIFT, ROW_MASK = 8, 44, 255
MOST_RUNS = 8
"""Each run gets code of its own. More than this many are treated as one vector, and gathered."""
_GATES, _SHORT_RUN, _MOST_VECTORS = 4, 12, 256


def names_of(node: Node, width: int) -> Names:
    columns = np.arange(width) if node.width > 1 else np.zeros(width, np.int64)
    return node.number << _NODE_SHIFT | columns << _COLUMN_SHIFT


def row_axis(names: Names) -> int | None:
    """The first axis along which the batch's rows differ."""
    rows = names & ROW_MASK
    for axis in range(names.ndim):
        labels = rows.max(axis=tuple(other for other in range(names.ndim) if other != axis), initial=0)
        if len(np.unique(labels[labels > 0])) > 1:
            return axis
    return None


class Algebra:
    """Arithmetic on names. `dtype` is the precision of the operation in hand."""

    def __init__(self, graph: Graph, rows: int) -> None:
        self.graph = graph
        self.rows = rows
        self.dtype = graph.dtype

    def constant(self, value: float) -> "Symbol":
        return Symbol(self, names_of(self.graph.const(value, self.dtype), 1).reshape(()))

    def counting(self, size: int) -> "Symbol":
        return Symbol(self, names_of(self.graph.counting(size, self.dtype), size))

    def pointwise(self, op: str, *values: "Symbol | float") -> "Symbol":
        symbols = (value if isinstance(value, Symbol) else self.constant(value) for value in values)
        arrays = np.broadcast_arrays(*(symbol.names for symbol in symbols))
        rows = reduce(np.maximum, (array & ROW_MASK for array in arrays))
        for array in arrays:
            _check_rows(array, rows)
        stacked = np.stack(arrays) & ~ROW_MASK
        axis = row_axis(rows)
        if axis is None and rows.shape[:1] == (self.rows,) and (stacked == stacked[:, :1]).all():
            axis = 0
        if axis is None:
            return Symbol(self, self._on_tensors(op, stacked) | rows)
        order = _row_order(np.moveaxis(rows, axis, 0), self.rows)
        stacked = np.moveaxis(stacked, axis + 1, 1)[:, order]
        by_row = stacked.reshape(len(arrays), self.rows, -1, *stacked.shape[2:])
        if (by_row != by_row[:, :1]).any():
            raise CompileError("treats the rows of the batch differently")
        result = np.concatenate([self._on_tensors(op, by_row[:, 0])] * self.rows)
        return Symbol(self, np.moveaxis(result[np.argsort(order)], 0, axis) | rows)

    def pieces(self, vector: Names) -> list[Node]:
        """The nodes that, side by side, make up one row's vector."""
        return [self.graph.spread(node, width) for width, (node,) in self._runs(vector[None])]

    def each_vector(self, names: Names, width: int, compute: Callable[[Names], Names]) -> "Symbol":
        """Turns each vector along the last axis into one of `width`."""
        rows = (names & ROW_MASK).max(axis=-1, keepdims=True, initial=0)
        _check_rows(names, rows)
        if rows.size > _MOST_VECTORS * self.rows:
            raise CompileError(f"works on more than {_MOST_VECTORS} vectors for each row of the batch")
        vectors = (names & ~ROW_MASK).reshape(rows.size, -1)
        done: dict[bytes, Names] = {}
        for vector in vectors:
            if vector.tobytes() not in done:
                done[vector.tobytes()] = compute(vector)
        result = np.stack([done[vector.tobytes()] for vector in vectors])
        return Symbol(self, result.reshape(*names.shape[:-1], width) | rows)

    def one_row(self, names: Names, axis: int, ordered: bool = False) -> Names:
        """The part that belongs to one row of the batch, which runs along `axis`; all rows must be alike."""
        names = np.moveaxis(names, axis, 0)
        names = names if ordered else names[_row_order(names, self.rows)]
        grouped = names.reshape(self.rows, -1, *names.shape[1:])
        _check_rows(grouped, np.arange(1, self.rows + 1).reshape(-1, *[1] * names.ndim))
        grouped = grouped & ~ROW_MASK
        if (grouped != grouped[0]).any():
            raise CompileError("treats the rows of the batch differently")
        return np.moveaxis(grouped[0], 0, axis)

    def _on_tensors(self, op: str, tensors: Names) -> Names:
        """`tensors` holds one row's part of each argument."""
        axes = _memory_order(tensors)
        turned = tensors.transpose(0, *(axis + 1 for axis in axes))
        vectors = turned.reshape(len(tensors), -1)
        if op == "join":
            parts = [names_of(self.graph.join(self.pieces(vectors[0])), vectors.shape[1])]
        else:
            runs = self._runs(vectors)
            parts = [names_of(self.graph.pointwise(op, nodes, self.dtype), width) for width, nodes in runs]
        return np.concatenate(parts).reshape(turned.shape[1:]).transpose(np.argsort(axes).tolist())

    def _runs(self, vectors: Names) -> list[tuple[int, list[Node]]]:
        """The width of each run, and its node in each vector. Scattered columns are first gathered."""
        # Where the pieces are separate nodes already, as the gates of several heads are, runs add less code.
        separate = max(len(np.unique(vector >> _NODE_SHIFT)) for vector in vectors)
        most = max(MOST_RUNS, min(_GATES * min(separate, MOST_RUNS), vectors.shape[1] // _SHORT_RUN))
        runs = list(islice(_stretches(vectors), most + 1))
        if len(runs) > most:
            return [(vectors.shape[1], [self._gathered(vector) for vector in vectors])]
        nodes, slice_of = self.graph.nodes, self.graph.slice
        return [
            (
                width,
                [slice_of(nodes[number], column, width if moves else 1) for number, column, moves in starts],
            )
            for width, starts in runs
        ]

    def _gathered(self, vector: Names) -> Node:
        if len(list(islice(_stretches(vector[None]), 2))) == 1:
            return self.pieces(vector)[0]
        numbers, columns = _unpacked(vector)
        sources: list[Node] = []
        for number in np.unique(numbers).tolist():
            own = numbers == number
            node, first, last = self.graph.nodes[number], int(columns[own].min()), int(columns[own].max())
            if node.op == "join" or 2 * (last + 1 - first) >= node.width:  # Other gathers can then share it.
                first, last = 0, node.width - 1
            columns[own] += total_width(sources) - first
            sources.append(self.graph.slice(node, first, last + 1 - first))
        return self.graph.gather(sources, tuple(columns.tolist()))


def _memory_order(tensors: Names) -> list[int]:
    """The order of axes that walks through an argument's columns as they lie, so that none is transposed."""
    axes = range(tensors.ndim - 1)
    for tensor in tensors:
        corner = tensor[(slice(2),) * tensor.ndim] >> _COLUMN_SHIFT
        steps = {axis: abs(np.diff(corner, axis=axis).flat[0]) for axis in axes if corner.shape[axis] > 1}
        if min(steps.values(), default=0) == 1:
            return sorted(axes, key=lambda axis: -steps.get(axis, 0))
    return list(axes)


def _unpacked(names: Names) -> tuple[Names, Names]:
    return np.divmod(names >> _COLUMN_SHIFT, 1 << _NODE_SHIFT - _COLUMN_SHIFT)


def _stretches(vectors: Names) -> Iterator[tuple[int, list[tuple[int, int, int]]]]:
    """Stretches over which each vector repeats one element or moves on through one node's columns."""
    size = vectors.shape[1]
    steps = np.diff(vectors >> _COLUMN_SHIFT, append=-1)
    smooth = ((steps == 0) | (steps == 1)).all(axis=0)
    changes = np.flatnonzero((steps[:, 1:] != steps[:, :-1]).any(axis=0)) + 1
    start = 0
    while start < size:
        end = int(changes[np.searchsorted(changes, start, "right")]) + 1 if smooth[start] else start + 1
        numbers, columns = _unpacked(vectors[:, start])
        yield (
            end - start,
            list(zip(numbers.tolist(), columns.tolist(), steps[:, start].tolist(), strict=True)),
        )
        start = end


def _row_order(names: Names, rows: int) -> Names:
    """The order that brings together, along the first axis, what belongs to each row."""
    if len(names) % rows:
        raise CompileError("mixes the rows of the batch")
    return np.argsort((names & ROW_MASK).reshape(len(names), -1).max(axis=1, initial=0), kind="stable")


def _check_rows(names: Names, rows: Names) -> None:
    own = names & ROW_MASK
    if ((own != rows) & (own != 0)).any():
        raise CompileError("mixes the rows of the batch")


def _operator(op: str, swap: bool = False) -> Callable[[Any, Any], "Symbol"]:
    if swap:
        return lambda self, other: self.algebra.pointwise(op, other, self)
    return lambda self, other: self.algebra.pointwise(op, self, other)


class Symbol:
    """A tensor of names, with Python's arithmetic. A truth value is 0 or 1."""

    def __init__(self, algebra: Algebra, names: Names) -> None:
        self.algebra = algebra
        self._names = names

    @property
    def names(self) -> Names:
        return self._names

    @property
    def shape(self) -> tuple[int, ...]:
        return self.names.shape

    def moved(self, move: Callable[[Names], Names]) -> "Symbol":
        return Symbol(self.algebra, move(self.names))

    def reshaped(self, *shape: int) -> "Symbol":
        return Symbol(self.algebra, self.names.reshape(shape))

    def joined(self, other: "Symbol", axis: int) -> "Symbol":
        return Symbol(self.algebra, np.concatenate([self.names, other.names], axis))

    def padded(self, pad: Sequence[int], value: float) -> "Symbol":
        names = torch.constant_pad_nd(torch.tensor(self.names), pad, int(self.algebra.constant(value).names))
        return Symbol(self.algebra, names.numpy())

    def apply(self, op: str, *others: "Symbol | float") -> "Symbol":
        return self.algebra.pointwise(op, self, *others)

    def stored(self) -> "Symbol":
        """The same values, computed once however many slices are taken of them."""
        return self.apply("join")

    def where(self, chosen: "Symbol | float", otherwise: "Symbol | float") -> "Symbol":
        return self.apply("where", chosen, otherwise)

    def __neg__(self) -> "Symbol":
        return self.apply("neg")

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
