"""Triton source as it is being written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gatewright.compiler.cuda.frame import Parameter


class Function(NamedTuple):
    """A finished Triton function, named `kernel`."""

    source: str
    parameters: tuple[Parameter, ...]
    warps: int
    cooperative: bool = False
    """Whether its programs wait for each other, so that all must be on the GPU at once."""


class Code:
    """Lines go to the end, or to a `place` that was kept for them earlier."""

    def __init__(self) -> None:
        self._places: list[tuple[int, list[str]]] = []
        self._depth = 1
        self._count = 0
        self._lines: list[str] = []
        self._top = self.place()
        self._fixed: dict[str, str] = {}

    def place(self) -> list[str]:
        kept: list[str] = []
        self._lines = []
        self._places += [(self._depth, kept), (self._depth, self._lines)]
        return kept

    def end_heading(self) -> None:
        """What has been written so far comes before the `fixed` values, which may use it."""
        self._top = self.place()

    def add(self, *lines: str) -> None:
        self._lines += lines

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def let(self, expression: str) -> str:
        name = self.name()
        self.add(f"{name} = {expression}")
        return name

    def fixed(self, expression: str) -> str:
        """A value that holds for the whole launch, and so is computed once, ahead of every loop."""
        if expression not in self._fixed:
            self._fixed[expression] = self.name()
            self._top.append(f"{self._fixed[expression]} = {expression}")
        return self._fixed[expression]

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.add(f"{heading}:")
        self._depth += 1
        self.place()
        yield
        self._depth -= 1
        self.place()

    def function(self, parameters: Sequence[Parameter], warps: int, cooperative: bool = False) -> Function:
        body = "".join(f"{'    ' * depth}{line}\n" for depth, lines in self._places for line in lines)
        heading = f"def kernel({', '.join(parameter.name for parameter in parameters)}):\n"
        return Function(heading + body, tuple(parameters), warps, cooperative)
