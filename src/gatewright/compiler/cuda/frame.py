"""What all launches of one kernel share: their parameters, and where each array lies."""

from typing import NamedTuple

from gatewright.compiler.cuda.levels import FOLDS, Levels
from gatewright.compiler.cuda.maths import TYPES
from gatewright.compiler.cuda.tiling import Tiling, power_of_two, sweeps_of
from gatewright.compiler.kernel import BATCH, CARRY, CHUNK, SEQUENCE, SIZES, STEP, TAPE, WEIGHT, Kernel, Place
from gatewright.compiler.layout import Regions, region_of


class Parameter(NamedTuple):
    name: str
    type: str = "i64"
    aligned: bool = False
    """Whether it is an address that 16 divides."""


class Call(NamedTuple):
    """The arguments that come before those of the caller's tensors. The first six are addresses."""

    step: int
    chunk: int
    tape: int
    constants: int
    gathers: int
    table: int
    """Each team's counter of meetings, and then each row's length."""
    lengths_start: int
    """Where the lengths are in the table; 0 if there are none."""
    steps: int
    batch: int
    descending: int


COUNTER_SPACING = 16
"""Counters lie in separate cache lines."""


class Frame:
    """The tape and the chunk have a row for each position, padding included: a chunk is a whole sequence.

    The step region has two rows for each of the batch's, which steps use in turn. So a member that runs
    ahead of its team overwrites nothing that another still reads.
    """

    def __init__(self, kernel: Kernel, tiling: Tiling, loop: Levels) -> None:
        self.kernel = kernel
        self.size = SIZES[kernel.dtype]
        partial = {array for array, op in loop.unfinished.items() if op in FOLDS}
        self.regions = Regions(
            [
                array._replace(width=power_of_two(tiling.team)) if index in partial else array
                for index, array in enumerate(kernel.arrays)
            ]
        )
        self.team = tiling.team
        self.unfinished = dict(loop.unfinished)
        self.gather_starts: dict[tuple[int, ...], int] = {}
        self.gather_columns: list[int] = []
        for step in (step for sweep in sweeps_of(kernel.stages) for step in sweep.code):
            if step.op == "gather" and step.constant not in self.gather_starts:
                self.gather_starts[step.constant] = len(self.gather_columns)
                self.gather_columns += step.constant
        self.parameters = self._parameters()

    def _parameters(self) -> list[Parameter]:
        dtypes = {(array.kind, array.number): array.dtype for array in self.kernel.arrays}

        def pointer(kind: str, number: int) -> Parameter:
            dtype = dtypes.get((kind, number), self.kernel.dtype)
            return Parameter(f"{kind}{number}", f"*fp{dtype[1:]}", aligned=kind == WEIGHT)

        own = f"*fp{self.kernel.dtype[1:]}"
        parameters = [Parameter(f"{region}_region", own, aligned=True) for region in (STEP, CHUNK, TAPE)]
        parameters += [
            Parameter("constants", "*fp64"),
            Parameter("gathers", "*i64"),
            Parameter("table", "*i64"),
        ]
        parameters += map(Parameter, Call._fields[len(parameters) :])
        for number in range(self.kernel.sequences):
            parameters += [
                pointer(SEQUENCE, number),
                *(Parameter(f"{SEQUENCE}{number}_{axis}") for axis in "tb"),
            ]
        for number in range(2 * self.kernel.states):
            parameters += [pointer(BATCH, number), Parameter(f"{BATCH}{number}_b")]
        return parameters + [pointer(WEIGHT, slot) for slot in self.kernel.weight_slots]

    def address(self, place: Place, writing: bool = False, time: str = "time") -> str:
        """An expression for a place in each of a tile's rows. `row` and `time` are 64 bits wide."""
        array = self.kernel.arrays[place.array]
        name = f"{array.kind}{array.number}"
        if array.kind == WEIGHT:
            return f"{name} + {place.start}"
        if array.kind == BATCH:
            return f"{name} + row * {name}_b + {place.start}"
        if array.kind == SEQUENCE:
            return f"{name} + {time} * {name}_t + row * {name}_b + {place.start}"
        if region_of(array) == STEP:
            rows, copy = "2 * batch", "((step + 1) & 1)" if writing and array.kind == CARRY else "(step & 1)"
        else:
            rows, copy = "steps * batch", time
        base = f"{region_of(array)}_region + {rows} * {self.regions.starts[place.array] // self.size}"
        if array.dtype != self.kernel.dtype:
            base = f"({base}).to(tl.pointer_type({TYPES[array.dtype]}))"
        stride = self.regions.strides[place.array] // SIZES[array.dtype]
        return f"{base} + ({copy} * batch + row) * {stride} + {place.start}"
