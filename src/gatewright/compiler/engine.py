"""What a back end does for a program: it gives memory and random numbers, and runs the two kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from gatewright.compiler.eager import Visits
from gatewright.compiler.host import Slots
from gatewright.compiler.lower import Draw, Port


class Course(NamedTuple):
    """The way that one call takes through its sequence. `prepared` is the engine's own."""

    steps: int
    batch: int
    lengths: Tensor | None
    reverse: bool
    prepared: Any


class Engine(Protocol):
    def describe(self) -> str:
        """Where and how the kernels run, to follow the words "compiled for"."""

    def course(self, steps: int, batch: int, lengths: Tensor | None, reverse: bool) -> Course: ...

    def new(self, shape: tuple[int, ...], dtype: str) -> Tensor: ...

    def new_sequence(self, course: Course, port: Port) -> Tensor:
        """Once a kernel has filled it, it is zero past each row's length."""

    def new_tape(self, course: Course) -> Tensor: ...

    def noise(self, course: Course, draws: Sequence[Draw]) -> list[Tensor]: ...

    def run(
        self, course: Course, backward: bool, tape: Tensor | None, by_row: list[Tensor], slots: Slots
    ) -> None:
        """`by_row` holds the kernel's sequences, then its batch tensors."""


def eager_noise(course: Course, draws: Sequence[Draw]) -> list[Tensor]:
    """Drawn in the eager route's order and sizes on the CPU, so that one seed gives both the same numbers."""
    lengths = torch.full((course.batch,), course.steps) if course.lengths is None else course.lengths
    visits = Visits.of(lengths, course.reverse)
    noise = [torch.empty(len(visits.times), draw.port.width, dtype=draw.port.dtype) for draw in draws]
    for parts in zip(*(values.split(visits.counts) for values in noise), strict=True):
        for draw, part in zip(draws, parts, strict=True):
            getattr(part, draw.method)(*draw.args)
    if course.lengths is None and not course.reverse:
        return [values.view(course.steps, course.batch, -1) for values in noise]
    return [visits.scatter(values, course.steps) for values in noise]
