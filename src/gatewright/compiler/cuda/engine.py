"""Runs a plan on a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gatewright.compiler.backends import FULL
from gatewright.compiler.cuda.gpu import Gpu
from gatewright.compiler.cuda.routine import Routine
from gatewright.compiler.engine import Course
from gatewright.compiler.host import Slots
from gatewright.compiler.kernel import TAPE
from gatewright.compiler.lower import DTYPES, Draw, Port
from gatewright.compiler.plan import Plan


class GpuEngine:
    def __init__(self, gpu: Gpu, plan: Plan, precision: str, cautious: bool) -> None:
        self._gpu, self._dtype = gpu, plan.forward.dtype
        self.precision = precision if self._dtype == "f32" else FULL
        with gpu.current():
            self.routines = [
                Routine(gpu, kernel, plan.constants, self.precision, cautious)
                for kernel in (plan.forward, plan.backward)
                if kernel
            ]

    def describe(self) -> str:
        products = "" if self.precision == FULL else f" with {self.precision} products"
        loops = " and ".join(dict.fromkeys(routine.loop.name for routine in self.routines))
        return f"the GPU ({self._gpu.name}) in float{self._dtype[1:]}{products}, its loop as {loops}"

    def course(self, steps: int, batch: int, lengths: Tensor | None, reverse: bool) -> Course:
        return Course(steps, batch, lengths, reverse, None)

    def new(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return torch.empty(shape, dtype=DTYPES[dtype], device=self._gpu.device)

    def new_sequence(self, course: Course, port: Port) -> Tensor:
        return self.new((course.steps, course.batch, port.width), port.kernel_dtype)

    def new_tape(self, course: Course) -> Tensor:
        return self.routines[0].new_region(TAPE, course)

    def noise(self, course: Course, draws: Sequence[Draw]) -> list[Tensor]:
        """All steps' numbers at once: a launch for each step would cost more than the loop."""
        shape, device = (course.steps, course.batch), self._gpu.device
        empty = [torch.empty(*shape, draw.port.width, dtype=draw.port.dtype, device=device) for draw in draws]
        return [getattr(values, draw.method)(*draw.args) for values, draw in zip(empty, draws, strict=True)]

    def run(
        self, course: Course, backward: bool, tape: Tensor | None, by_row: list[Tensor], slots: Slots
    ) -> None:
        with self._gpu.current(), torch.no_grad():
            self.routines[backward].run(course, tape, by_row, slots)
