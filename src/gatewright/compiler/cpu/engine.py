"""Runs a plan on the CPU."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np
import torch
from torch import Tensor

from gatewright.compiler.backing import check_fits
from gatewright.compiler.cpu import threads
from gatewright.compiler.cpu.division import TABLE_BYTES, divide
from gatewright.compiler.cpu.launch import Routine, pool
from gatewright.compiler.engine import Course, eager_noise
from gatewright.compiler.host import Slots
from gatewright.compiler.kernel import SIZES, TAPE
from gatewright.compiler.lower import ARRAY_DTYPES, Draw, Lowered, Port
from gatewright.compiler.plan import Plan
from gatewright.compiler.tensors import addresses

_LEAST_POOLED_BYTES = 256 << 10
_EMPTY = {name: torch.from_numpy(np.empty(0, dtype)) for name, dtype in ARRAY_DTYPES.items()}


class CpuEngine:
    def __init__(self, lowered: Lowered, plan: Plan) -> None:
        self.routines = [
            Routine(kernel, plan.constants) for kernel in (plan.forward, plan.backward) if kernel
        ]
        self._output_bytes = sum(port.width * SIZES[port.kernel_dtype] for port in lowered.outputs)
        self._dtype = plan.forward.dtype
        self._dense_course = lru_cache(64)(self._course)

    def describe(self) -> str:
        return f"the CPU in float{self._dtype[1:]}"

    def course(self, steps: int, batch: int, lengths: Tensor | None, reverse: bool) -> Course:
        find = self._dense_course if lengths is None else self._course
        return find(steps, batch, lengths, reverse, threads.available())

    def _course(self, steps: int, batch: int, lengths: Tensor | None, reverse: bool, count: int) -> Course:
        layout = self.routines[0].layout
        rows = steps * batch if lengths is None else int(lengths.sum())
        size = steps * (batch * self._output_bytes + TABLE_BYTES) + rows * layout.row_bytes[TAPE]
        check_fits(size, f"{steps:,} steps of {batch:,} rows", "use shorter sequences or a smaller batch")
        division = divide(layout, steps, batch, None if lengths is None else lengths.numpy(), count)
        launches = [routine.prepare(division, steps, batch, reverse) for routine in self.routines]
        return Course(steps, batch, lengths, reverse, launches)

    def new(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        size = prod(shape) * SIZES[dtype]
        if size < _LEAST_POOLED_BYTES:
            return _EMPTY[dtype].new_empty(shape)
        return torch.from_numpy(pool.lend(size).view(ARRAY_DTYPES[dtype]).reshape(shape))

    def new_sequence(self, course: Course, port: Port) -> Tensor:
        tensor = self.new((course.steps, course.batch, port.width), port.kernel_dtype)
        return tensor if course.lengths is None else tensor.zero_()

    def new_tape(self, course: Course) -> Tensor:
        """Bytes, which a hook that stores saved tensors at half precision gives back unharmed."""
        return self.new((course.prepared[0].tape_bytes // SIZES["f32"],), "f32").view(torch.uint8)

    def noise(self, course: Course, draws: Sequence[Draw]) -> list[Tensor]:
        return eager_noise(course, draws)

    def run(
        self, course: Course, backward: bool, tape: Tensor | None, by_row: list[Tensor], slots: Slots
    ) -> None:
        routine = self.routines[backward]
        whole = map(slots.__getitem__, routine.slots)
        routine.run(
            course.prepared[backward], 0 if tape is None else tape.data_ptr(), addresses(by_row, whole)
        )
