"""Writes a kernel's whole loop over time as one native function.

The batch's rows, longest first, are cut into groups. A team takes a group through all its steps; a team is
either one thread or all of them. The kernel's own arrays hold a group's active rows step after step, with no
padding, so a product over a chunk of steps is one plain matrix product.
"""

from collections.abc import Sequence
from itertools import count, groupby
from types import SimpleNamespace
from typing import NamedTuple

from gatewright.compiler.cpu.builder import SCALARS, Module, Value, Variable, ceiling, share, vector
from gatewright.compiler.cpu.header import APART, KEPT, SHARED_COLUMNS, UNPACKED, Header
from gatewright.compiler.cpu.memory import Layout
from gatewright.compiler.cpu.sweep import emit_sweep
from gatewright.compiler.cpu.target import Target
from gatewright.compiler.cpu.threads import Team, parallel
from gatewright.compiler.kernel import (
    BATCH,
    CARRY,
    CHUNK,
    SEQUENCE,
    SIZES,
    STEP,
    TAPE,
    WEIGHT,
    Accumulate,
    Kernel,
    Place,
    Pointwise,
    Product,
    Stage,
)


class _Crew(NamedTuple):
    rank: Value
    size: Value


class _Span(NamedTuple):
    """Some steps, and some of the group's rows at each."""

    first_step: Value
    last_step: Value
    first_row: Value
    last_row: Value


def emit(kernel: Kernel, target: Target) -> Module:
    module = Module()
    with parallel(module, target) as team:
        _Emitter(kernel, team).run()
    return module


class _Emitter:
    def __init__(self, kernel: Kernel, team: Team) -> None:
        self.kernel, self.team, self.code = kernel, team, team.code
        self.layout = Layout(kernel)
        self.size = SIZES[kernel.dtype]
        self.lanes = team.target.lanes(kernel.dtype)
        offsets = count(0, 8)

        def take(*types: str) -> list[Value]:
            return [(team.arguments + next(offsets)).load(type) for type in types]

        fields = {
            name: take("ptr" if name in ("table", "constants") else "i64")[0] for name in Header._fields
        }
        self.given = given = SimpleNamespace(**fields)
        self.workspace, self.packed, tape = take("ptr", "ptr", "ptr")
        self.sequences = [take("ptr", "i64", "i64") for _ in range(kernel.sequences)]
        self.batches = [take("ptr", "i64") for _ in range(2 * kernel.states)]
        self.slots = {slot: take("ptr")[0] for slot in kernel.slots}

        self.together = given.sharing.ne(APART)
        self.by_columns = given.sharing.eq(SHARED_COLUMNS)
        self.crew = _Crew(self.together.select(team.rank, 0), self.together.select(team.size, 1))
        self.loop_crew = _Crew(self.by_columns.select(team.rank, 0), self.by_columns.select(team.size, 1))
        self.index, self.teams = self.together.select(0, team.rank), self.together.select(1, team.size)
        step = self.workspace + self.index * given.team_bytes
        chunk = step + given.step_rows * self.layout.row_bytes[STEP]
        self.regions = {
            STEP: (step, given.step_rows),
            CARRY: (step, given.step_rows),
            CHUNK: (chunk, given.chunk_rows),
            TAPE: (tape, given.tape_rows),
        }
        self.started = Variable(self.code.value(0, "i1"))

    def run(self) -> None:
        code, given = self.code, self.given
        self._pack()
        starts = given.table + 16 * given.batch
        with code.loop(self.index, given.groups, self.teams) as group:
            first = (starts + 8 * group).load()
            self.count = (starts + 8 * (group + 1)).load() - first
            self.order = given.table + 8 * first
            self.lengths = self.order + 8 * given.batch
            self.offsets = starts + 8 * (given.groups + 1 + group * (given.steps + 1))
            self.team.wait(self.together & (group > 0))
            self._group()
        self._add_totals()

    def _group(self) -> None:
        code, given, kernel = self.code, self.given, self.kernel
        steps = self.lengths.load()
        own = self._rows_of(self.crew)
        self._carry(kernel.begin, own, from_length=kernel.backward)
        chunks = ceiling(steps, given.chunk_steps).max(1)
        with code.loop(0, chunks) as turn:
            first, last = share(steps, chunks - 1 - turn if kernel.backward else turn, chunks)
            self.chunk_start = self._offset(first)
            self._on_chunk(kernel.before, first, last)
            with code.loop(first, last) as tick:
                self._on_step(first + last - 1 - tick if kernel.backward else tick, own)
            self.team.wait(self.together)
            self._on_chunk(kernel.after, first, last)
            self.started.set(1)
        self._carry(kernel.end, own, from_length=not kernel.backward)

    def _on_chunk(self, stages: Sequence[Stage], first: Value, last: Value) -> None:
        by_steps = last - first > self.count
        steps = share(last - first, by_steps.select(self.crew.rank, 0), by_steps.select(self.crew.size, 1))
        rows = self._rows_of(_Crew(by_steps.select(0, self.crew.rank), by_steps.select(1, self.crew.size)))
        height, zero = self._offset(last) - self.chunk_start, self.code.value(0)
        for _, alike in groupby(stages, type):
            for stage in alike:
                if isinstance(stage, Pointwise):
                    self._pointwise(stage, _Span(first + steps[0], first + steps[1], *rows))
                elif isinstance(stage, Product):
                    self._product(stage, first, zero, height, self.crew)
                else:
                    self._accumulate(stage, first, height)
            self.team.wait(self.together)

    def _on_step(self, step: Value, own: tuple[Value, Value]) -> None:
        active = self._offset(step + 1) - self._offset(step)
        first = self.by_columns.select(0, own[0])
        height = (self.by_columns.select(active, own[1].min(active)) - first).max(0)
        for kind, alike in groupby(self.kernel.loop, type):
            if kind is Product:
                self.team.wait(self.by_columns)
            for stage in alike:
                if isinstance(stage, Pointwise):
                    self._pointwise(stage, _Span(step, step + 1, *own))
                elif isinstance(stage, Product):
                    self._product(stage, step, first, height, self.loop_crew)
            if kind is Product:
                self.team.wait(self.by_columns)

    def _rows_of(self, crew: _Crew) -> tuple[Value, Value]:
        """A single row goes to the calling thread, whose cache holds the inputs and wants the outputs."""
        return share(self.count, crew.size - 1 - crew.rank, crew.size)

    def _offset(self, step: Value) -> Value:
        return (self.offsets + 8 * step).load()

    def _own_address(self, place: Place, step: Value, row: Value, writing: bool) -> Value:
        """A carry has two copies, which take turns: the one for step s is read, and the next one written."""
        array = self.kernel.arrays[place.array]
        base, rows = self.regions[array.kind]
        if array.kind == CARRY:
            row = row + ((step + int(writing != self.kernel.backward)) & 1) * rows
        elif array.kind != STEP:
            row = row + (self._offset(step) - (self.chunk_start if array.kind == CHUNK else 0))
        start = rows * self.layout.starts[place.array] + place.start * SIZES[array.dtype]
        return base + start + row * self.layout.strides[place.array]

    def _sweeps(self, stage: Pointwise, step: Value, row: Value) -> None:
        original = (self.order + 8 * row).load()
        time = self.given.reverse.ne(0).select((self.lengths + 8 * row).load() - 1 - step, step)

        def locate(place: Place, writing: bool) -> Value:
            kind, number, _, dtype = self.kernel.arrays[place.array]
            if kind == WEIGHT:
                return self.slots[number] + place.start * SIZES[dtype]
            if kind == BATCH:
                base, stride = self.batches[number]
                return base + (original * stride + place.start) * SIZES[dtype]
            if kind == SEQUENCE:
                base, step_stride, stride = self.sequences[number]
                return base + (time * step_stride + original * stride + place.start) * SIZES[dtype]
            return self._own_address(place, step, row, writing)

        for sweep in stage.sweeps:
            emit_sweep(self.code, sweep, locate, self.given.constants, self.lanes)

    def _pointwise(self, stage: Pointwise, span: _Span) -> None:
        with self.code.loop(span.first_step, span.last_step) as step:
            active = self._offset(step + 1) - self._offset(step)
            with self.code.loop(span.first_row, span.last_row.min(active)) as row:
                self._sweeps(stage, step, row)

    def _carry(self, stages: Sequence[Stage], own: tuple[Value, Value], from_length: bool) -> None:
        """Moves the carry that stands at time 0, or at the row's length, as the step beside it would."""
        for stage in stages:
            assert isinstance(stage, Pointwise)
            with self.code.loop(*own) as row:
                time = (self.lengths + 8 * row).load() if from_length else self.code.value(0)
                writing = stages is self.kernel.begin
                self._sweeps(stage, time - int(writing != self.kernel.backward), row)

    def _matrix(self, stage: Product) -> tuple[Value, Value, int, int]:
        """The matrix where it lies and where it is packed, and its strides."""
        slot, offset, row_stride, column_stride = stage.matrix
        packed = self.packed + self.layout.packed_starts[self.layout.products.index(stage)]
        return (
            self.slots[slot] + offset * self.size,
            packed,
            row_stride * self.size,
            column_stride * self.size,
        )

    def _in_place(self, stage: Product) -> str | None:
        """The routine that can use a matrix without packing it."""
        if stage.matrix.column_stride == 1 and stage.width >= self.lanes and stage.matrix.row_stride:
            return "multiply"
        return "dot" if stage.matrix.row_stride == 1 and stage.depth >= self.lanes else None

    def _flat(self, stage: Product) -> Value:
        return (self.given.flat_loop if stage in self.kernel.loop else self.given.flat_chunks).ne(0)

    def _pack(self) -> None:
        code, given = self.code, self.given
        # Packed weights start with a word that says which division of the work they suit.
        suits = ((self.team.size * 4 + given.sharing) * 2 + given.flat_loop) * 2 + given.flat_chunks
        with code.when(given.weights.ne(KEPT) | self.packed.load().ne(suits)):
            for stage in self.layout.products:
                matrix, packed, *strides = self._matrix(stage)
                users = self.loop_crew if stage in self.kernel.loop else self.crew
                with code.when(given.weights.ne(UNPACKED) | (self._in_place(stage) is None)):
                    arguments: tuple[Value | int, ...] = (
                        stage.width,
                        stage.depth,
                        matrix,
                        *strides,
                        packed,
                        self._flat(stage),
                        users.size,
                    )
                    code.call("void", "pack", *arguments, self.team.rank, self.team.size)
            self.team.wait(code.value(1, "i1"))
            with code.when(self.team.rank.eq(0)):
                self.packed.store(suits)

    def _product(self, stage: Product, step: Value, row: Value, height: Value, crew: _Crew) -> None:
        code = self.code
        matrix, packed, row_stride, column_stride = self._matrix(stage)
        left = (self._own_address(stage.operand, step, row, False), self.layout.strides[stage.operand.array])
        result = (
            self._own_address(Place(stage.result, 0), step, row, True),
            self.layout.strides[stage.result],
        )
        shape: tuple[Value | int, ...] = (height, stage.width, stage.depth)
        routine = self._in_place(stage)
        unpacked = self.given.weights.eq(UNPACKED) & (routine is not None)
        dotted = unpacked & (routine == "dot")
        with code.when(dotted):
            code.call("void", "dot", *shape, *left, matrix, column_stride, *result, *crew)
        with code.when(dotted ^ 1):
            right = (unpacked.select(matrix, packed), unpacked.select(row_stride, 0))
            # Kept weights are used one step a call, and the caller counts the calls in `reverse`.
            flags = (code.value(0, "i1"), self._flat(stage), ((step ^ self.given.reverse) & 1).ne(0))
            code.call("void", "multiply", *shape, *left, self.size, *right, *result, *flags, *crew)

    def _total(self, slot: int, team: Value) -> Value:
        """The first team adds straight into the result; the others have copies."""
        start = self.layout.total_starts[[slot for slot, _ in self.kernel.totals].index(slot)]
        copy = self.workspace + ((team + 1) * self.given.team_bytes - self.layout.total_bytes + start)
        return team.eq(0).select(self.slots[slot], copy)

    def _accumulate(self, stage: Accumulate, step: Value, rows: Value) -> None:
        zero, strides = self.code.value(0), self.layout.strides
        left = (self._own_address(stage.left, step, zero, False), self.size, strides[stage.left.array])
        right = (self._own_address(stage.right, step, zero, False), strides[stage.right.array])
        total = self._total(stage.target.slot, self.index) + stage.target.offset * self.size
        flags = (
            self.started.get(),
            self.code.value(stage.height <= self.team.target.flat.rows, "i1"),
            zero.ne(0),
        )
        result = (total, stage.target.row_stride * self.size)
        self.code.call(
            "void", "multiply", stage.height, stage.width, rows, *left, *right, *result, *flags, *self.crew
        )

    def _add_totals(self) -> None:
        if not self.kernel.totals:
            return
        code = self.code
        self.team.wait(self.teams > 1)
        for slot, size in self.kernel.totals:
            start, end = share(code.value(size), self.team.rank, self.team.size)
            with code.loop(1, self.teams) as team:
                for index, lanes in code.vectors(end - start, self.lanes):
                    type, offset = vector(lanes, SCALARS[self.kernel.dtype]), (start + index) * self.size
                    total, copy = self.slots[slot] + offset, self._total(slot, team) + offset
                    total.store(total.load(type) + copy.load(type))
