"""Tensors whose elements name where they come from: a node, a column of it and a row of the batch.

Slicing, reshaping, joining and broadcasting then need no rules: torch moves the names as it moves numbers.
Arithmetic cuts its arguments into runs of neighbouring columns and makes a node for each run.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gatewright.compiler.graph import Graph, Node
from gatewright.errors import CompileError

Names = NDArray[np.int64]
"""node << 44 | column << 8 | row. Rows count from 1; 0 stands for every row. All zero is the constant 0."""

_COLUMN_SHIFT, _NODE_SHIFT, ROW_MASK = 8, 44, 255
MOST_RUNS = 64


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

    def pointwise(self, op: str, *values: "Symbol | float") -> "Symbol":
        symbols = (value if isinstance(value, Symbol) else self.constant(value) for value in values)
        arrays = np.broadcast_arrays(*(symbol.names for symbol in symbols))
        rows = reduce(np.maximum, (array & ROW_MASK for array in arrays))
        for array in arrays:
            _check_rows(array, rows)
        axis = row_axis(rows) if rows.ndim and len(rows) != self.rows else 0
        turned = [np.moveaxis(array, axis, 0) if axis else array for array in arrays]
        flat = [array.reshape(-1) for array in turned]
        result = np.empty(flat[0].size, np.int64)
        for start, width, nodes in self._runs(flat, MOST_RUNS * self.rows):
            result[start : start + width] = names_of(self.graph.pointwise(op, nodes, self.dtype), width)
        result = result.reshape(turned[0].shape)
        return Symbol(self, (np.moveaxis(result, 0, axis) if axis else result) | rows)

    def pieces(self, vector: Names) -> list[Node]:
        """The nodes that, side by side, make up one row's vector."""
        return [self.graph.spread(node, width) for _, width, (node,) in self._runs([vector], MOST_RUNS)]

    def each_vector(self, names: Names, width: int, compute: Callable[[Names], Names]) -> "Symbol":
        """Turns each vector along the last axis into one of `width`."""
        rows = (names & ROW_MASK).max(axis=-1, keepdims=True, initial=0)
        _check_rows(names, rows)
        if rows.size > MOST_RUNS * self.rows:
            raise CompileError(f"works on more than {MOST_RUNS} vectors for each row of the batch")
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
        labels = (names & ROW_MASK).reshape(len(names), -1).max(axis=1, initial=0)
        if len(names) % self.rows:
            raise CompileError("mixes the rows of the batch")
        names = names if ordered else names[np.argsort(labels, kind="stable")]
        grouped = names.reshape(self.rows, -1, *names.shape[1:])
        _check_rows(grouped, np.arange(1, self.rows + 1).reshape(-1, *[1] * names.ndim))
        grouped = grouped & ~ROW_MASK
        if (grouped != grouped[0]).any():
            raise CompileError("treats the rows of the batch differently")
        return np.moveaxis(grouped[0], 0, axis)

    def _runs(self, vectors: Sequence[Names], most: int) -> Iterator[tuple[int, int, list[Node]]]:
        """Stretches over which each vector repeats one element or goes on through one node's columns."""
        places = np.stack(vectors) >> _COLUMN_SHIFT
        size = places.shape[1]
        steps = np.diff(places)
        smooth = ((steps == 0) | (steps == 1)).all(axis=0)
        changes = np.append(np.flatnonzero((steps[:, 1:] != steps[:, :-1]).any(axis=0)) + 1, size - 1)
        start = 0
        for _ in range(most):
            if start == size:
                return
            runs_on = start < size - 1 and smooth[start]
            width = int(changes[np.searchsorted(changes, start, "right")]) + 1 - start if runs_on else 1
            nodes = []
            for index, place in enumerate(places[:, start].tolist()):
                number, column = divmod(place, 1 << _NODE_SHIFT - _COLUMN_SHIFT)
                span = width if runs_on and steps[index, start] else 1
                nodes.append(self.graph.slice(self.graph.nodes[number], column, span))
            yield start, width, nodes
            start += width
        if start < size:
            raise CompileError(f"takes its elements from more than {MOST_RUNS} separate runs of columns")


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

    def joined(self, other: "Symbol", axis: int) -> "Symbol":
        return Symbol(self.algebra, np.concatenate([self.names, other.names], axis))

    def padded(self, pad: Sequence[int], value: float) -> "Symbol":
        names = torch.constant_pad_nd(torch.tensor(self.names), pad, int(self.algebra.constant(value).names))
        return Symbol(self.algebra, names.numpy())

    def apply(self, op: str, *others: "Symbol | float") -> "Symbol":
        return self.algebra.pointwise(op, self, *others)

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
