"""Orders a graph into the stages of one kernel, and gives memory to what crosses between them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf
from typing import Any, NamedTuple

from gatewright.compiler.graph import CARRIED, ROW_OPERATIONS, Node, OuterSum, ancestry, total_width
from gatewright.compiler.kernel import (
    CARRY,
    CHUNK,
    SEQUENCE,
    STEP,
    TAPE,
    WEIGHT,
    Accumulate,
    Array,
    Instruction,
    Place,
    Pointwise,
    Product,
    Stage,
    Sweep,
)

BEFORE, LOOP, AFTER = range(3)
_KIND_OF_SOURCE = {"input": SEQUENCE, "output_gradient": SEQUENCE, "weight": WEIGHT, "tape": TAPE}
_LITERALS = ((0.0).hex(), (1.0).hex())


class Time(NamedTuple):
    """Products separate the `rounds` of a phase; operations along the row separate a round's `passes`."""

    phase: int
    rounds: float = 0
    passes: float = 0


_START = Time(BEFORE)


class _Write(NamedTuple):
    node: Node
    place: Place
    earliest: Time
    latest: Time


class _Pass:
    def __init__(self, time: Time, width: int) -> None:
        self.time, self.width = time, width
        self.writes: list[_Write] = []
        self.code: list[Instruction] = []
        self.values: dict[Node, int] = {}

    def emit(
        self, op: str, args: Sequence[int], node: Node, place: Place | None = None, constant: Any = None
    ) -> int:
        self.code.append(Instruction(op, tuple(args), node.dtype, node.width == 1, place, constant))
        return len(self.code) - 1


class Scheduler:
    """Products leave the loop wherever the carry allows. Pointwise work is done where it is needed."""

    def __init__(
        self,
        results: Sequence[tuple[Sequence[Node], Array]],
        outer_sums: Sequence[OuterSum],
        constants: dict[str, int],
    ) -> None:
        self.arrays: list[Array] = []
        self._constants = constants
        self._numbers: dict[tuple[str, int], int] = {}
        self._phases: dict[int, set[int]] = {}
        self._homes: dict[Node, Place] = {}
        self._operands: dict[tuple[Node, ...], Place] = {}
        self._writes: list[_Write] = []
        self._timed: list[tuple[Time, Stage]] = []
        self._ready: dict[Node, Time] = {}
        self._computed_in: dict[Node, _Pass] = {}

        roots = [node for nodes, _ in results for node in nodes]
        nodes = ancestry(roots + [node for outer in outer_sums for node in outer.left + outer.right])
        self._recurring = set(
            ancestry(node for vector, array in results if array.kind == CARRY for node in vector)
        )
        self._usual = Time(LOOP if self._recurring else BEFORE)
        products = [node for node in nodes if node.op == "product"]
        self._hoisted = set(ancestry(node for node in products if self._phase(node) == BEFORE))
        for node in nodes:
            self._ready[node] = self._time(node)
        for vector, array in results:
            place = Place(self.number(array), 0)
            self._write_all(vector, place, Time(AFTER, inf))
            if array.kind == TAPE:
                self._operands[tuple(vector)] = place
        self._schedule_products(products)
        for left, right, target in outer_sums:
            places = self._operand(left, Time(AFTER, inf)), self._operand(right, Time(AFTER, inf))
            self._timed.append(
                (Time(AFTER, inf), Accumulate(*places, total_width(left), total_width(right), target))
            )
        self._schedule_sweeps(nodes)
        for number, phases in self._phases.items():
            if self.arrays[number].kind == CHUNK and phases == {LOOP}:
                self.arrays[number] = self.arrays[number]._replace(kind=STEP)

    def stages(self, phase: int) -> tuple[Stage, ...]:
        timed = sorted(self._timed, key=lambda pair: pair[0])
        return tuple(stage for time, stage in timed if time.phase == phase)

    def number(self, array: Array) -> int:
        """The index of an array; one that is read in parts grows to hold them all."""
        number = self._numbers.setdefault((array.kind, array.number), len(self.arrays))
        if number == len(self.arrays):
            self.arrays.append(array)
        self.arrays[number] = max(self.arrays[number], array)
        return number

    def _phase(self, product: Node) -> int:
        if not product.kinds & CARRIED:
            return BEFORE
        return LOOP if product in self._recurring else AFTER

    def _earliest(self, node: Node) -> Time:
        return self._ready[node] if node in self._hoisted else max(self._ready[node], self._usual)

    def _time(self, node: Node) -> Time:
        """When a node's value can first be had. Operations along the row are scheduled for that time."""
        latest = max(
            (self._ready[arg] for arg in node.args), default=Time(LOOP if node.kinds & CARRIED else BEFORE)
        )
        if node.op == "product":
            start = max(latest, Time(self._phase(node)))
            return Time(start.phase, start.rounds + 1)
        if node.op in ROW_OPERATIONS:
            time = latest if node in self._hoisted else max(latest, self._usual)
            self._homes[node] = self._scratch(node.width, node.dtype)
            if node.op == "join":
                self._write_all(node.args, self._homes[node], time, earliest=time)
            else:
                self._writes.append(_Write(node, self._homes[node], time, time))
            return time._replace(passes=time.passes + 1)
        return latest

    def _scratch(self, width: int, dtype: str) -> Place:
        return Place(self.number(Array(CHUNK, len(self.arrays), width, dtype)), 0)

    def _use(self, place: Place, phase: int) -> Place:
        self._phases.setdefault(place.array, set()).add(phase)
        return place

    def _source(self, node: Node) -> Place:
        kind = _KIND_OF_SOURCE.get(node.detail.kind, CARRY)
        return Place(
            self.number(Array(kind, node.detail.number, node.start + node.width, node.dtype)), node.start
        )

    def _write_all(
        self, vector: Sequence[Node], place: Place, deadline: Time, earliest: Time = _START
    ) -> None:
        floor = Time(LOOP) if self.arrays[place.array].kind == CARRY else earliest
        for node in vector:
            earliest = max(floor, self._earliest(node) if deadline.phase > BEFORE else self._ready[node])
            if node.op in ROW_OPERATIONS:  # Its own write is the operation; this one is a copy of the result.
                node = Node("part", (node,), node.width, node.dtype, None, 0, node.number, node.kinds)
            self._writes.append(_Write(node, place, earliest, min(deadline, Time(earliest.phase, inf))))
            place = place._replace(start=place.start + node.width)

    def _operand(self, pieces: tuple[Node, ...], deadline: Time) -> Place:
        """Memory that holds the pieces side by side by the deadline."""
        first = pieces[0]
        if len(pieces) == 1 and first.op == "read":
            in_place = first.detail.kind == "tape" or (first.kinds & CARRIED and deadline.phase == LOOP)
            if in_place:
                return self._source(first)
        if pieces not in self._operands:
            self._operands[pieces] = self._scratch(total_width(pieces), first.dtype)
            self._write_all(pieces, self._operands[pieces], deadline)
        place = self._operands[pieces]
        self._writes = [
            write._replace(latest=min(write.latest, deadline)) if write.place.array == place.array else write
            for write in self._writes
        ]
        return self._use(place, deadline.phase)

    def _schedule_products(self, products: list[Node]) -> None:
        groups: dict[tuple[object, ...], list[Node]] = {}
        for node in products:
            groups.setdefault((node.args, node.detail, self._phase(node)), []).append(node)
        for members in groups.values():
            first = members[0]
            time = Time(self._ready[first].phase, self._ready[first].rounds - 1, inf)
            operand = self._operand(first.args, time)
            for start, end, touching in _joined(members):
                result = self._use(self._scratch(end - start, first.dtype), time.phase)
                matrix = first.detail._replace(
                    offset=first.detail.offset + start * first.detail.column_stride
                )
                self._timed.append(
                    (time, Product(operand, matrix, total_width(first.args), end - start, result.array))
                )
                self._homes.update((node, Place(result.array, node.start - start)) for node in touching)

    def _schedule_sweeps(self, nodes: list[Node]) -> None:
        # The carry is gone by the time that the loop ends, so what later passes need of it is kept.
        late = (node for node in nodes if node.op != "product" and self._ready[node].phase == AFTER)
        for arg in dict.fromkeys(arg for node in late for arg in node.args):
            if arg.kinds & CARRIED and self._ready[arg].phase == LOOP and arg not in self._homes:
                self._operand((arg,), Time(AFTER, inf))
        passes: list[_Pass] = []
        for write in sorted(self._writes, key=lambda write: write.earliest, reverse=True):
            node = write.node
            width = node.args[0].width if node.op in ROW_OPERATIONS else node.width
            fitting = [
                other
                for other in passes
                if other.width == width
                and write.earliest <= other.time <= write.latest
                and not any(mine.node.op.endswith("cumsum") for mine in (write, other.writes[0]))
            ]
            if not fitting:
                fitting.append(_Pass(write.earliest, width))
                passes += fitting
            fitting[-1].writes.append(write)
        passes.sort(key=lambda one: (one.time, one.width))
        for one in passes:
            self._fill(one)
        for time, group in groupby(passes, lambda one: Time(one.time.phase, one.time.rounds)):
            self._timed.append((time, Pointwise(tuple(Sweep(one.width, tuple(one.code)) for one in group))))

    def _fill(self, one: _Pass) -> None:
        kept = {}
        for node, place, _, _ in sorted(one.writes, key=lambda write: write.node.number):
            self._use(place, one.time.phase)
            if node.op in ROW_OPERATIONS:
                one.emit(node.op, [self._value(one, node.args[0])], node.args[0], place)
            else:
                one.emit("store", [self._value(one, node)], node, place)
                if self.arrays[place.array].kind in (CHUNK, TAPE):
                    kept[node] = place
        self._homes = kept | self._homes

    def _value(self, one: _Pass, root: Node) -> int:
        pending = [root]
        while pending:
            node = pending[-1]
            if node in one.values:
                pending.pop()
            elif node.op == "const":
                number = self._constants.setdefault(node.detail, len(self._constants))
                one.values[node] = one.emit(
                    "const", [], node, constant=node.detail if node.detail in _LITERALS else number
                )
            elif node.op == "count":
                one.values[node] = one.emit("count", [], node, constant=node.start)
            elif node.op == "gather":
                source = self._stored(node.args[0])
                one.values[node] = one.emit(
                    "gather", [], node, source and self._use(source, one.time.phase), node.detail
                )
            elif place := self._stored(node):
                one.values[node] = one.emit("load", [], node, self._use(place, one.time.phase))
            elif missing := [arg for arg in node.args if arg not in one.values]:
                pending += missing
            else:
                one.values[node] = one.emit(node.op, [one.values[arg] for arg in node.args], node)
                if node.op != "spread":
                    self._computed_in[node] = one
        return one.values[root]

    def _stored(self, node: Node) -> Place | None:
        """Where a node can be loaded from. An earlier pass that computed it is made to store it."""
        if node not in self._homes and node in self._computed_in:
            earlier = self._computed_in[node]
            self._homes[node] = self._use(self._scratch(node.width, node.dtype), earlier.time.phase)
            earlier.emit("store", [earlier.values[node]], node, self._homes[node])
        if node in self._homes:
            return self._homes[node]
        if node.op == "part":
            whole = self._homes[node.args[0]]
            return whole._replace(start=whole.start + node.start)
        return self._source(node) if node.op == "read" else None


def _joined(products: list[Node]) -> Iterator[tuple[int, int, list[Node]]]:
    """Slices of one product that touch or overlap, to be computed together."""
    first, *others = sorted(products, key=lambda node: node.start)
    start, end, touching = first.start, first.start + first.width, [first]
    for node in others:
        if node.start > end:
            yield start, end, touching
            start, touching = node.start, []
        end = max(end, node.start + node.width)
        touching.append(node)
    yield start, end, touching
