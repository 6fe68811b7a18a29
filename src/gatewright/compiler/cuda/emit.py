"""Writes a kernel's Triton functions: one for each stage outside the loop, and the loop in either form."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gatewright.compiler.cuda.code import Code, Function
from gatewright.compiler.cuda.frame import COUNTER_SPACING, Frame, Parameter
from gatewright.compiler.cuda.levels import Levels, Task
from gatewright.compiler.cuda.maths import TYPES
from gatewright.compiler.cuda.products import multiply
from gatewright.compiler.cuda.tile import Tile
from gatewright.compiler.cuda.tiling import Tiling, pointwise_tiling, sweeps_of
from gatewright.compiler.kernel import Pointwise, Product, Stage

_LENGTH = "length = tl.load(table + lengths_start + row, valid & (lengths_start > 0), steps)"
_MOST_REGISTERS_AHEAD = 32
BEFORE_FIRST, AFTER_LAST = "steps * 0 - 1", "steps"
_HEADER = Parameter("header", "*i64")


def pointwise(frame: Frame, stage: Pointwise, carry_step: str = "") -> tuple[Function, int]:
    """A stage outside the loop, and the rows that each of its programs takes.

    It covers all positions, or else it moves the carry of each row as `carry_step` would.
    """
    tiling = pointwise_tiling(stage)
    order = Levels(frame.kernel, [stage], tiling)
    frame.unfinished |= order.unfinished
    code = _heading(Code(), tiling, "tl.program_id(1)")
    code.add(f"index = tl.program_id(0).to(tl.int64) * {tiling.rows} + tl.arange(0, {tiling.rows})[:, None]")
    if carry_step:
        code.add("row = index", "valid = row < batch", "active = valid", f"step = {carry_step}")
    else:
        code.add("time = index // batch", "row = index % batch", "valid = time < steps", _LENGTH)
        code.add("active = valid & (time < length)")
    tile = Tile(code, frame, tiling, order, in_loop=False)
    for level, tasks in enumerate(order.tasks):
        if level:
            code.add("tl.debug_barrier()")
        _write(tile, tasks, "")
    return code.function(frame.parameters, tiling.warps), tiling.rows


def whole_loop(frame: Frame, tiling: Tiling, order: Levels, precision: str) -> Function:
    """Every step in one launch, on a grid of (members, teams). A member's state stays in its registers."""
    code = _heading(Code(), tiling, "tl.program_id(0)")
    most_early = _MOST_REGISTERS_AHEAD * 32 * tiling.warps // (tiling.rows * tiling.columns)
    tile = Tile(code, frame, tiling, order, in_loop=True, most_early=most_early)
    first = {target: source for source, target in _copies(frame.kernel.begin)}
    last = dict(_copies(frame.kernel.end))
    meets = tiling.team > 1 and order.meetings > 0
    meeting = ["tl.debug_barrier()"]
    if meets:
        code.add(f"counter = table + tl.program_id(1).to(tl.int64) * {COUNTER_SPACING}", "goal = steps * 0")
        meeting = [f"goal += {tiling.team}", "meet(counter, goal)"]
    with _tiles(code, tiling):
        code.add(f"step = {BEFORE_FIRST}")
        state = {}
        for strip in order.carried:
            given = strip._replace(array=first[strip.array])
            state[strip] = tile.known[strip] = code.let(tile.load(given, "valid"))
            if strip.array in order.reread:
                tile.store(strip, state[strip])
        code.add("step += 1", "time = descending * (steps - 1)", "active = valid & (time < length)")
        before_first = code.place()
        with code.block("while step < steps"):
            code.add("active = valid & (time < length)", "next_time = time + 1 - 2 * descending")
            at_start = code.place()
            for level, tasks in enumerate(order.tasks):
                if level or order.shares_carry:
                    code.add(*meeting)
                after_last_meeting = code.place()
                _write(tile, tasks, precision)
            code.add(*(f"{state[strip]} = {value}" for strip, value in tile.new_carry.items()))
            code.add("step += 1", "time = next_time")
        for strip, value in state.items():
            tile.store(strip._replace(array=last[strip.array]), value)
    # What does not depend on the loop is loaded a step early, where no meeting has to wait for it.
    upcoming = "valid & (next_time >= 0) & (next_time < length)"
    for strip, name in tile.early.items():
        before_first.append(f"next_{name} = {tile.load(strip)}")
        at_start.append(f"{name} = next_{name}")
        after_last_meeting.append(f"next_{name} = {tile.load(strip, upcoming, 'next_time')}")
    return code.function(frame.parameters, tiling.warps, cooperative=meets)


def step_levels(frame: Frame, tiling: Tiling, order: Levels, precision: str) -> list[Function]:
    """One step as a launch for each level, on a grid of (members, any number of teams).

    They read their arguments from a header, which ends with the step that `offset` counts from. So one CUDA
    graph of them serves every call, whatever its tensors, batch size and length.
    """
    functions = []
    for tasks in order.tasks:
        code = Code()
        for index, (name, type, aligned) in enumerate(frame.parameters):
            code.add(f"{name} = tl.load(header + {index})")
            if type != "i64":
                element = TYPES.get(f"f{type[3:]}", "tl.int64")
                code.add(f"{name} = {name}.to(tl.pointer_type({element}))")
            if aligned:
                code.add(f"{name} = tl.multiple_of({name}, 16)")
        code.add(f"step = tl.load(header + {len(frame.parameters)}) + offset")
        _heading(code, tiling, "tl.program_id(0)")
        code.add("time = tl.where(descending != 0, steps - 1 - step, step)")
        with code.block("if step < steps"), _tiles(code, tiling):
            code.add("active = valid & (time < length)")
            _write(Tile(code, frame, tiling, order, in_loop=True), tasks, precision)
        functions.append(code.function([_HEADER, Parameter("offset")], tiling.warps))
    return functions


def header_writer(frame: Frame) -> Function:
    """A launch is the cheapest way to put a few numbers on the GPU in the stream's order."""
    code, names = Code(), [parameter.name for parameter in frame.parameters]
    code.add(*(f"tl.store(header + {index}, {value})" for index, value in enumerate([*names, "0"])))
    return code.function([_HEADER, *map(Parameter, names)], 1)


def step_counter(frame: Frame) -> Function:
    code, step = Code(), f"header + {len(frame.parameters)}"
    code.add(f"tl.atomic_add({step}, offset)")
    return code.function([_HEADER, Parameter("offset")], 1)


def _copies(stages: Sequence[Stage]) -> list[tuple[int, int]]:
    """The source and the target array of each sweep, for sweeps that only copy."""
    places = [[step.place.array for step in sweep.code if step.place] for sweep in sweeps_of(stages)]
    return [(source, target) for source, target in places]


def _heading(code: Code, tiling: Tiling, member: str) -> Code:
    code.add(f"member = {member}")
    code.add(f"column = (member * {tiling.columns} + tl.arange(0, {tiling.columns})[None, :]).to(tl.int64)")
    code.end_heading()
    return code


@contextmanager
def _tiles(code: Code, tiling: Tiling) -> Iterator[None]:
    """Teams take the batch's tiles in turn."""
    code.add(f"first_row = tl.program_id(1).to(tl.int64) * {tiling.rows}")
    with code.block("while first_row < batch"):
        code.add(f"row = first_row + tl.arange(0, {tiling.rows})[:, None]", "valid = row < batch", _LENGTH)
        yield
        code.add(f"first_row += tl.num_programs(1) * {tiling.rows}")


def _write(tile: Tile, tasks: list[Task], precision: str) -> None:
    for task in tasks:
        if isinstance(task, Product):
            multiply(tile, task, precision)
        else:
            tile.sweep(task)
