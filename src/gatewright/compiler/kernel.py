"""What the planner hands to a back end: a loop over time as stages, in plain data."""

from typing import Any, NamedTuple

from gatewright.compiler.graph import Matrix

SEQUENCE, BATCH, WEIGHT, TAPE, CARRY, CHUNK, STEP = (
    "sequence",
    "batch",
    "weight",
    "tape",
    "carry",
    "chunk",
    "step",
)

SIZES = {"f32": 4, "f64": 8}


class Array(NamedTuple):
    """Memory that holds a vector for each row.

    The caller's tensors are a `sequence` (by step and row), a `batch` (by row) or a `weight` (one vector);
    `number` tells those of a kind apart. The kernel's own memory lasts until the backward pass (`tape`),
    until the next step (`carry`), for a `chunk` of steps, or for one `step`.
    """

    kind: str
    number: int
    width: int
    dtype: str


class Place(NamedTuple):
    array: int
    start: int


class Instruction(NamedTuple):
    """`args` index earlier instructions. Loads, stores and operations along the row have a `place`."""

    op: str
    args: tuple[int, ...]
    dtype: str
    scalar: bool
    place: Place | None = None
    constant: Any = None
    """For `const`, an index into the call's constants or a hexadecimal literal; for `count`, the first
    number; for `gather`, the columns.
    """


class Sweep(NamedTuple):
    """One fused pass along a row's columns."""

    width: int
    code: tuple[Instruction, ...]


class Pointwise(NamedTuple):
    """Sweeps that run one after the other on each row."""

    sweeps: tuple[Sweep, ...]


class Product(NamedTuple):
    """result = operand @ matrix, for a matrix of `depth` by `width`."""

    operand: Place
    matrix: Matrix
    depth: int
    width: int
    result: int


class Accumulate(NamedTuple):
    """target += left.T @ right, for a target of `height` by `width`."""

    left: Place
    right: Place
    height: int
    width: int
    target: Matrix


Stage = Pointwise | Product | Accumulate


class Kernel(NamedTuple):
    """`begin` loads the carry and `end` stores it. Time is cut into chunks: for each, `before` runs on all
    its rows, then `loop` step by step, then `after` on all its rows. A backward kernel starts at the end.
    """

    dtype: str
    backward: bool
    sequences: int
    states: int
    """It is given that many sequences, and two batch tensors for each state: the first and the last."""
    arrays: tuple[Array, ...]
    begin: tuple[Stage, ...]
    before: tuple[Stage, ...]
    loop: tuple[Stage, ...]
    after: tuple[Stage, ...]
    end: tuple[Stage, ...]
    totals: tuple[tuple[int, int], ...]
    """The slot and size of each tensor that accumulates."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.before + self.loop + self.after

    @property
    def weight_slots(self) -> list[int]:
        matrices = {stage.matrix.slot for stage in self.stages if isinstance(stage, Product)}
        return sorted(matrices | {array.number for array in self.arrays if array.kind == WEIGHT})

    @property
    def slots(self) -> list[int]:
        return self.weight_slots + [slot for slot, _ in self.totals]

    def describe(self) -> list[str]:
        phases = {"before the loop": self.before, "in the loop": self.loop, "after the loop": self.after}
        return [f"{name}: {'; '.join(map(_describe, stages))}" for name, stages in phases.items() if stages]


def _describe(stage: Stage) -> str:
    if isinstance(stage, Product):
        return f"product {stage.depth} x {stage.width}"
    if isinstance(stage, Accumulate):
        return f"gradient {stage.height} x {stage.width}"
    count = sum(step.op not in ("load", "store", "const") for sweep in stage.sweeps for step in sweep.code)
    passes = "1 pass" if len(stage.sweeps) == 1 else f"{len(stage.sweeps)} passes"
    return f"{count} operation{'s' * (count > 1)} in {passes}" if count else "copy"
