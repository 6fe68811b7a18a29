"""Splits a lowered step into a forward and a backward kernel, joined by a tape."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gatewright.compiler.graph import ROW_OPERATIONS, UPSTREAM, Node, OuterSum, Source, ancestry
from gatewright.compiler.kernel import (
    BATCH,
    CARRY,
    SEQUENCE,
    TAPE,
    Array,
    Instruction,
    Kernel,
    Place,
    Pointwise,
    Sweep,
)
from gatewright.compiler.lower import Lowered, Port
from gatewright.compiler.schedule import AFTER, BEFORE, LOOP, Scheduler

_CHEAP = {
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "maximum",
    "minimum",
    "lt",
    "le",
    "eq",
    "ne",
    "where",
    "cast",
    "spread",
    "gather",
}
_MOST_RECOMPUTED = 4

Results = list[tuple[Sequence[Node], Array]]


class Plan(NamedTuple):
    """A kernel's sequences are numbered with what it reads first, and so are its batch tensors."""

    forward: Kernel
    backward: Kernel | None
    tape: tuple[Array, ...]
    constants: list[float]


def plan(lowered: Lowered) -> Plan:
    constants: dict[str, int] = {}
    taken = len(lowered.inputs) + len(lowered.draws)
    forward = _results(lowered.output_values, lowered.outputs, SEQUENCE, taken)
    forward += _results(lowered.new_state, lowered.state, CARRY, 0)
    backward = None
    tape: tuple[Array, ...] = ()
    if lowered.input_gradients:
        backward, saved = _backward(lowered, [node for vector, _ in forward for node in vector], constants)
        tape = tuple(Array(TAPE, number, node.width, node.dtype) for number, node in enumerate(saved))
        forward += [((node,), array) for node, array in zip(saved, tape, strict=True)]
    kernel = _kernel(lowered, forward, [], tape, constants, is_backward=False)
    return Plan(kernel, backward, tape, [float.fromhex(value) for value in constants])


def _backward(lowered: Lowered, forward: list[Node], constants: dict[str, int]) -> tuple[Kernel, list[Node]]:
    graph = lowered.graph
    state_gradients = [
        vector or (graph.spread(graph.const(0, port.kernel_dtype), port.width),)
        for vector, port in zip(lowered.state_gradients, lowered.state, strict=True)
    ]
    results = _results(lowered.input_gradients, lowered.inputs, SEQUENCE, len(lowered.outputs))
    results += _results(state_gradients, lowered.state, CARRY, 0)
    roots = [node for vector, _ in results for node in vector]
    roots += [node for outer in lowered.outer_sums for node in outer.left + outer.right]
    saved = _saved(roots, set(ancestry(forward)))
    reads = {
        node: graph.read(Source("tape", number), node.width, node.dtype) for number, node in enumerate(saved)
    }
    new = graph.substituted(roots, reads).__getitem__
    results = [(tuple(map(new, vector)), array) for vector, array in results]
    sums = [
        OuterSum(tuple(map(new, left)), tuple(map(new, right)), to) for left, right, to in lowered.outer_sums
    ]
    tape = [Array(TAPE, number, node.width, node.dtype) for number, node in enumerate(saved)]
    return _kernel(lowered, results, sums, tape, constants, is_backward=True), saved


def _saved(roots: list[Node], forward: set[Node]) -> list[Node]:
    """The forward values that the backward pass reads, less those that it can cheaply work out again."""

    def is_forward_value(node: Node) -> bool:
        stored = node in forward or node.op in ("read", "product", "part", *ROW_OPERATIONS)
        stored &= node.op != "gather"  # Its source is kept, which is smaller where it is broadcast.
        return stored and not node.kinds & UPSTREAM and (bool(node.args) or not _is_fixed(node))

    candidates = [node for node in ancestry(roots) if is_forward_value(node)]
    used = {arg for node in ancestry(roots, stop=candidates) for arg in node.args}.union(roots)
    saved: list[Node] = []
    for node in filter(used.__contains__, candidates):
        work = [other for other in ancestry([node], stop=saved) if other.args or not _is_fixed(other)]
        if len(work) > _MOST_RECOMPUTED or any(other.op not in _CHEAP for other in work):
            saved.append(node)
    return saved


def _is_fixed(node: Node) -> bool:
    return node.kinds <= {"weight"}


def _results(
    vectors: Sequence[Sequence[Node] | None], ports: Sequence[Port], kind: str, first: int
) -> Results:
    pairs = enumerate(zip(vectors, ports, strict=True), first)
    return [
        (vector, Array(kind, number, port.width, port.kernel_dtype))
        for number, (vector, port) in pairs
        if vector
    ]


def _kernel(
    lowered: Lowered,
    results: Results,
    outer_sums: list[OuterSum],
    tape: Sequence[Array],
    constants: dict[str, int],
    is_backward: bool,
) -> Kernel:
    scheduler = Scheduler(results, outer_sums, constants)
    for array in tape:  # Both kernels lay the whole tape out alike.
        scheduler.number(array)
    begin, end = [], []
    for number, port in enumerate(lowered.state):
        carry, first, last = (
            Place(scheduler.number(Array(kind, index, port.width, port.kernel_dtype)), 0)
            for kind, index in ((CARRY, number), (BATCH, number), (BATCH, number + len(lowered.state)))
        )
        begin.append(_copy(first, carry, port))
        end.append(_copy(carry, last, port))
    return Kernel(
        lowered.graph.dtype,
        is_backward,
        len(lowered.inputs) + len(lowered.outputs) + (0 if is_backward else len(lowered.draws)),
        len(lowered.state),
        tuple(scheduler.arrays),
        (Pointwise(tuple(begin)),) if begin else (),
        scheduler.stages(BEFORE),
        scheduler.stages(LOOP),
        scheduler.stages(AFTER),
        (Pointwise(tuple(end)),) if end else (),
        tuple((slot, prod(shape)) for slot, shape in lowered.totals.items()) if is_backward else (),
    )


def _copy(source: Place, target: Place, port: Port) -> Sweep:
    load = Instruction("load", (), port.kernel_dtype, port.width == 1, source)
    return Sweep(port.width, (load, load._replace(op="store", args=(0,), place=target)))
