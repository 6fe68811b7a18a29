"""Launches: of a pointwise stage, and of the loop over time in its two forms."""

import threading
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gatewright.compiler.cuda import emit
from gatewright.compiler.cuda.frame import Frame
from gatewright.compiler.cuda.gpu import Gpu
from gatewright.compiler.cuda.levels import Levels
from gatewright.compiler.cuda.tiling import Tiling, ceiling
from gatewright.compiler.kernel import Pointwise, Stage

STEPS_IN_GRAPH = 8
_MOST_TEAMS = 65535


class PointwiseLaunch:
    def __init__(self, gpu: Gpu, frame: Frame, stage: Stage, carry_step: str = "") -> None:
        assert isinstance(stage, Pointwise)
        function, self._rows = emit.pointwise(frame, stage, carry_step)
        self._launch = gpu.load(function)

    def __call__(self, steps: int, batch: int, arguments: list[int]) -> None:
        self._launch((ceiling(steps * batch, self._rows), 1), *arguments)


class OneLaunch:
    name = "one launch"

    def __init__(self, gpu: Gpu, frame: Frame, tiling: Tiling, order: Levels, precision: str) -> None:
        function = emit.whole_loop(frame, tiling, order, precision)
        self._launch, self._tiling = gpu.load(function), tiling
        self._most_teams = gpu.processors // tiling.team if function.cooperative else _MOST_TEAMS
        self.counters = self._most_teams if function.cooperative else 0

    def __call__(self, steps: int, batch: int, arguments: list[int]) -> None:
        teams = min(ceiling(batch, self._tiling.rows), self._most_teams)
        self._launch((self._tiling.team, teams), *arguments)


class GraphOfSteps:
    """A few steps are recorded once for each stream, and replayed until the sequence ends."""

    name = "a CUDA graph"
    counters = 0

    def __init__(self, gpu: Gpu, frame: Frame, tiling: Tiling, order: Levels, precision: str) -> None:
        self._gpu, self._header_size = gpu, len(frame.parameters) + 1
        self._levels = list(map(gpu.load, emit.step_levels(frame, tiling, order, precision)))
        self._write_header, self._count = (
            gpu.load(emit.header_writer(frame)),
            gpu.load(emit.step_counter(frame)),
        )
        self._begin = PointwiseLaunch(gpu, frame, frame.kernel.begin[0], emit.BEFORE_FIRST)
        self._end = PointwiseLaunch(gpu, frame, frame.kernel.end[0], emit.AFTER_LAST)
        self._grid = (tiling.team, ceiling(2 * gpu.processors, tiling.team))
        self._recorded: dict[int, tuple[Tensor, Callable[[], None]]] = {}
        self._lock = threading.Lock()

    def __call__(self, steps: int, batch: int, arguments: list[int]) -> None:
        self._begin(1, batch, arguments)
        with self._lock:
            header, advance = self._for_stream(self._gpu.stream())
            self._write_header((1, 1), header.data_ptr(), *arguments)
            for _ in range(ceiling(steps, STEPS_IN_GRAPH)):
                advance()
        self._end(1, batch, arguments)

    def _for_stream(self, stream: int | None) -> tuple[Tensor, Callable[[], None]]:
        if stream in self._recorded:
            return self._recorded[stream]
        header = torch.empty(self._header_size, dtype=torch.int64, device=self._gpu.device)
        launches = partial(self._some_steps, header.data_ptr())
        if stream is None:
            return header, launches
        return self._recorded.setdefault(stream, (header, self._gpu.record(launches)))

    def _some_steps(self, header: int) -> None:
        for offset in range(STEPS_IN_GRAPH):
            for launch in self._levels:
                launch(self._grid, header, offset)
        self._count((1, 1), header, STEPS_IN_GRAPH)
