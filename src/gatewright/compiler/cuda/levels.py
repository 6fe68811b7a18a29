"""Sorts a step's work into levels, between which a team must meet.

A value stays in registers when it is read as the very strip that was written. Any other read of what the
step wrote may need another thread's numbers, so it goes through memory and waits for the next level.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gatewright.compiler.cuda.tiling import Tiling, product_strips
from gatewright.compiler.kernel import CARRY, Instruction, Kernel, Pointwise, Product, Stage, Sweep

OWN, SHARED, WHOLE = "own", "shared", "whole"
FOLDS, RUNNING = ("sum", "amax"), ("cumsum", "reverse_cumsum")

Task = Sweep | Product


class Strip(NamedTuple):
    """Columns of an array. A member holds its `own` ones, or a `shared` number; `whole` is in memory."""

    array: int
    start: int
    width: int
    holding: str

    def overlaps(self, other: "Strip") -> bool:
        apart = self.start + self.width <= other.start or other.start + other.width <= self.start
        return self.array == other.array and not apart


def strip_of(step: Instruction, offset: int, width: int) -> Strip:
    """What a load or a store touches in one strip of its sweep."""
    assert step.place
    array, start = step.place
    return Strip(array, start, 1, SHARED) if step.scalar else Strip(array, start + offset, width, OWN)


class Levels:
    """`apart` says that each level is a launch of its own, which no register outlives."""

    def __init__(self, kernel: Kernel, stages: Sequence[Stage], tiling: Tiling, apart: bool = False) -> None:
        self._kernel, self._tiling = kernel, tiling
        self.tasks: list[list[Task]] = []
        self.carried: list[Strip] = []
        self.unfinished: dict[int, str] = {}
        """Arrays that hold the terms of an operation along the row, which their readers complete."""
        self.reread: set[int] = set()
        """Arrays that are written here and read back from memory."""
        self._written: dict[int, dict[Strip, int]] = {}
        carry_reads: list[Strip] = []
        for task in _tasks(stages):
            reads = self._reads(task)
            carry_reads += filter(self._is_carry, reads)
            needs = [
                (level, read.array, read == strip and read.holding != WHOLE)
                for read in reads
                for strip, level in self._written.get(read.array, {}).items()
                if strip.overlaps(read)
            ]
            own = max((level + (not at_hand) for level, _, at_hand in needs), default=0)
            self.reread |= {
                array for level, array, at_hand in needs if not at_hand or (apart and level < own)
            }
            self.tasks += [[] for _ in range(len(self.tasks), own + 1)]
            self.tasks[own].append(task)
            for strip in self._writes(task):
                if self._is_carry(strip):
                    self.carried.append(strip)
                else:
                    self._written.setdefault(strip.array, {})[strip] = own
        shared = set(carry_reads) - set(self.carried)
        self.reread |= {strip.array for strip in (self.carried if apart else shared)}
        self.shares_carry = bool(shared)
        """Whether a step reads state that another thread wrote, so that the team meets before it."""

    @property
    def meetings(self) -> int:
        return len(self.tasks) - 1 + self.shares_carry

    def changes(self, array: int) -> bool:
        return array in self._written or self._kernel.arrays[array].kind == CARRY

    def _is_carry(self, strip: Strip) -> bool:
        return self._kernel.arrays[strip.array].kind == CARRY

    def _whole(self, array: int) -> Strip:
        return Strip(array, 0, self._kernel.arrays[array].width, WHOLE)

    def _strips(self, sweep: Sweep, op: str) -> list[Strip]:
        cuts = self._tiling.cut(0, sweep.width)
        return [strip_of(step, *cut) for step in sweep.code if step.op == op for cut in cuts]

    def _reads(self, task: Task) -> list[Strip]:
        if isinstance(task, Product):
            return [Strip(*task.operand, task.depth, WHOLE)]
        gathered = [self._whole(step.place.array) for step in task.code if step.op == "gather" and step.place]
        return self._strips(task, "load") + gathered

    def _writes(self, task: Task) -> list[Strip]:
        if isinstance(task, Product):
            return [Strip(task.result, *cut, OWN) for cut in product_strips(self._kernel, task, self._tiling)]
        writes = self._strips(task, "store")
        for step in task.code:
            if step.place and step.op in FOLDS and self._tiling.team == 1:
                writes.append(Strip(*step.place, 1, SHARED))
            elif step.place and step.op in FOLDS + RUNNING:
                self.unfinished[step.place.array] = step.op
                writes.append(self._whole(step.place.array))
        return writes


def _tasks(stages: Sequence[Stage]) -> list[Task]:
    tasks: list[Task] = []
    for stage in stages:
        assert isinstance(stage, Pointwise | Product)
        tasks += stage.sweeps if isinstance(stage, Pointwise) else [stage]
    return tasks
