"""The compiler's graph. A node is a vector of fixed width, computed for one row of the batch at one step."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from gatewright.errors import CompileError

MOST_NODES = 20_000

ROW_OPERATIONS = ("sum", "amax", "cumsum", "reverse_cumsum", "join")
"""These need whole vectors; `part` and `gather` take columns of their results. The leaves are `read`, `const`
and `count` (the column's number). All the rest but `product` work element by element.
"""

CARRIED = frozenset({"state", "state_gradient"})
UPSTREAM = frozenset({"output_gradient", "state_gradient"})


class Source(NamedTuple):
    """What a `read` node reads."""

    kind: str  # input, state, weight, output_gradient, state_gradient or tape
    number: int


class Matrix(NamedTuple):
    """A weight matrix inside a slot's memory, counted in elements."""

    slot: int
    offset: int
    row_stride: int
    column_stride: int


@dataclass(frozen=True, eq=False)
class Node:
    """`detail` is a source, a matrix, a constant or columns to gather; `start` is the first column taken.

    An argument of width one is broadcast. A product's arguments lie side by side and multiply its matrix.
    """

    op: str
    args: tuple["Node", ...]
    width: int
    dtype: str
    detail: Any
    start: int
    number: int
    kinds: frozenset[str]
    """The kinds of source that it depends on."""


class OuterSum(NamedTuple):
    """A block of a weight's gradient: the outer product of two vectors, summed over all rows and steps."""

    left: tuple[Node, ...]
    right: tuple[Node, ...]
    target: Matrix


class Graph:
    """Makes nodes, each once. Slices are pushed down to the sources, so no node slices or concatenates."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.nodes: list[Node] = []
        self._made: dict[tuple[Any, ...], Node] = {}
        self._slices: dict[tuple[int, int], dict[Node, Node]] = {}
        self.zero = self.const(0, dtype)

    def read(self, source: Source, width: int, dtype: str, start: int = 0) -> Node:
        return self._make("read", (), width, dtype, source, start)

    def const(self, value: float, dtype: str) -> Node:
        return self._make("const", (), 1, dtype, float(value).hex())

    def counting(self, width: int, dtype: str) -> Node:
        return self._make("count", (), width, dtype)

    def join(self, pieces: Sequence[Node]) -> Node:
        """The pieces side by side in memory. Slices of it are loaded, and not pushed down."""
        if len(pieces) == 1 and pieces[0].op == "join":
            return pieces[0]
        dtype = max(piece.dtype for piece in pieces)
        return self._make("join", tuple(self.cast(p, dtype) for p in pieces), total_width(pieces), dtype)

    def gather(self, sources: Sequence[Node], columns: tuple[int, ...]) -> Node:
        """`columns` count through the sources, side by side."""
        if len(sources) == 1 and sources[0].op == "gather":
            sources, columns = sources[0].args, tuple(map(sources[0].detail.__getitem__, columns))
        joined = self.join(sources)
        if columns == tuple(range(joined.width)):
            return joined
        return self._make("gather", (joined,), len(columns), joined.dtype, columns)

    def cast(self, node: Node, dtype: str) -> Node:
        if node.dtype == dtype:
            return node
        if node.op == "const" and (dtype == "f32" or is_const(node, 0)):
            return self.const(float.fromhex(node.detail), dtype)
        return self._make("cast", (node,), node.width, dtype)

    def spread(self, node: Node, width: int) -> Node:
        return node if node.width == width else self._make("spread", (node,), width, node.dtype)

    def pointwise(self, op: str, args: Sequence[Node], dtype: str) -> Node:
        args = [self.cast(arg, dtype) for arg in args]
        neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(op)
        if op == "cast" or (neutral is not None and is_const(args[1], neutral)):
            return args[0]
        if neutral is not None and op in ("add", "mul") and is_const(args[0], neutral):
            return args[1]
        return self._make(op, tuple(args), max(arg.width for arg in args), dtype)

    def along_row(self, op: str, node: Node) -> Node:
        if node.width == 1:
            return node
        return self._make(op, (node,), node.width if op.endswith("cumsum") else 1, node.dtype)

    def product(self, pieces: Sequence[Node], matrix: Matrix, width: int) -> Node:
        """Pieces that do not depend on the state get a product of their own, which can leave the loop."""
        total = self.zero
        for role, group in groupby(pieces, _role):
            args = tuple(self.cast(piece, self.dtype) for piece in group)
            if role != "zero":
                total = self.pointwise(
                    "add", [total, self._make("product", args, width, self.dtype, matrix)], self.dtype
                )
            matrix = matrix._replace(offset=matrix.offset + matrix.row_stride * total_width(args))
        return total

    def slice(self, node: Node, start: int, width: int) -> Node:
        if node.width in (1, width):
            return node
        parts = self._slices.setdefault((start, width), {})
        pending = [node]  # No recursion: a chain of operations may be thousands long.
        while pending:
            top = pending.pop()
            if top in parts:
                continue
            if top.op == "gather":
                parts[top] = self._make(
                    "gather", top.args, width, top.dtype, top.detail[start : start + width]
                )
            elif top.op in ("read", "count", "product", "part"):
                parts[top] = self._make(top.op, top.args, width, top.dtype, top.detail, top.start + start)
            elif top.op in ROW_OPERATIONS:
                parts[top] = self._make("part", (top,), width, top.dtype, None, start)
            elif top.op == "spread":
                parts[top] = self.spread(top.args[0], width)
            elif missing := [arg for arg in top.args if arg.width > 1 and arg not in parts]:
                pending += [top, *missing[::-1]]
            else:
                parts[top] = self._make(
                    top.op, tuple(parts.get(arg, arg) for arg in top.args), width, top.dtype
                )
        return parts[node]

    def substituted(self, roots: Iterable[Node], changes: Mapping[Node, Node]) -> dict[Node, Node]:
        """What each node under `roots` becomes when `changes` are made."""
        become = dict(changes)
        for node in ancestry(roots, stop=changes):
            args = tuple(become[arg] for arg in node.args)
            become[node] = self._make(node.op, args, node.width, node.dtype, node.detail, node.start)
        return become

    def forget(self) -> None:
        """Drops the tables once no more nodes are needed."""
        self._made, self._slices, self.nodes = {}, {}, []

    def _make(
        self, op: str, args: tuple[Node, ...], width: int, dtype: str, detail: Any = None, start: int = 0
    ) -> Node:
        key = (op, args, width, dtype, detail, start)
        if key not in self._made:
            if len(self.nodes) >= MOST_NODES:
                raise CompileError(f"the step has more than {MOST_NODES:,} operations")
            own = [detail.kind] if op == "read" else []
            kinds = frozenset(own).union(*(arg.kinds for arg in args))
            self._made[key] = Node(*key, len(self.nodes), kinds)
            self.nodes.append(self._made[key])
        return self._made[key]


def is_const(node: Node, value: float) -> bool:
    node = node.args[0] if node.op == "spread" else node
    return node.op == "const" and float.fromhex(node.detail) == value


def total_width(pieces: Iterable[Node]) -> int:
    return sum(piece.width for piece in pieces)


def ancestry(roots: Iterable[Node], stop: Iterable[Node] = ()) -> list[Node]:
    """The roots and all that they depend on, short of `stop`, arguments first."""
    excluded = set(stop)
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in found and node not in excluded:
            found.add(node)
            pending += node.args
    return sorted(found, key=lambda node: node.number)


def _role(piece: Node) -> str:
    if is_const(piece, 0):
        return "zero"
    carried = "state_gradient" if piece.kinds & UPSTREAM else "state"
    return "carried" if carried in piece.kinds else "free"
