"""Cells whose units update on a clock. The step counter is a state, so it carries over and resets with h."""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.lstm import LSTM, Peephole
from gatewright.cells.options import require

_FLOOR = 1e-4  # keeps a learned period or open ratio away from a division by zero


class Phased(Cell):
    """An LSTM whose units each open for a short part of a learned period; takes timestamps.

    Neil, Pfeiffer & Liu 2016, arXiv 1610.09513. Without timestamps, time is the step's number. Only the share
    `open_ratio` of the units is open at a step, so text needs far more than the default.
    """

    state = ("h", "c", "t")
    inputs = ("timestamps",)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        open_ratio: float = 0.05,
        learn_ratio: bool = False,
        leak: float = 0.001,
        min_period: float = 1.0,
        max_period: float = 1000.0,
        peepholes: bool = False,
        forget_bias: float | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size)
        require(0 < open_ratio <= 1, "open_ratio", open_ratio, "a number above 0, up to 1")
        require(0 <= leak <= 1, "leak", leak, "a number from 0 to 1")
        require(0 < min_period <= max_period, "min_period", min_period, "a number above 0, up to max_period")
        self.leak = leak
        self.lstm = (Peephole if peepholes else LSTM)(input_size, hidden_size, forget_bias)
        period = torch.empty(hidden_size).uniform_(math.log(min_period), math.log(max_period)).exp()
        self.period = nn.Parameter(period)
        self.shift = nn.Parameter(torch.rand(hidden_size) * period)
        self.ratio = nn.Parameter(torch.full((hidden_size,), float(open_ratio)), requires_grad=learn_ratio)

    def state_sizes(self) -> Sequence[int]:
        return self.hidden_size, self.hidden_size, 1

    def initial_state(self, x: Tensor) -> Sequence[Tensor]:
        h, c, t = super().initial_state(x)
        return h, c, t.double()

    def forward(
        self, x: Tensor, h: Tensor, c: Tensor, t: Tensor, timestamps: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        # In float32, a time of a million leaves the phase of a short period with about one digit.
        now = (t if timestamps is None else timestamps).double()
        cycles = (now - self.shift.double()) / self.period.abs().clamp(min=_FLOOR).double()
        phase = (cycles - cycles.floor()).to(h.dtype)
        rise = 2 * phase / self.ratio.abs().clamp(min=_FLOOR)
        closed = phase * (self.leak if self.training else 0.0)
        k = torch.where(rise < 1, rise, torch.where(rise < 2, 2 - rise, closed))
        new_h, new_c = self.lstm(x, h, c)
        return k * new_h + (1 - k) * h, k * new_c + (1 - k) * c, t + 1


class Clockwork(Cell):
    """A plain network split into modules that update every 1, 2, 4, ... steps, the slow feeding the fast.

    Koutnik, Greff, Gomez & Schmidhuber 2014, arXiv 1402.3511.
    """

    state = ("h", "t")
    periods: Tensor

    def __init__(self, input_size: int, hidden_size: int, modules: int = 4) -> None:
        super().__init__(input_size, hidden_size)
        most = min(hidden_size, 24)  # float32 counts exactly up to 2^24
        require(1 <= modules <= most, "modules", modules, f"1 to {most} for {hidden_size} units")
        sizes = [len(units) for units in torch.empty(hidden_size).tensor_split(modules)]
        self.longest = 2 ** (modules - 1)
        periods = [2.0**j for j, size in enumerate(sizes) for _ in range(size)]
        self.register_buffer("periods", torch.tensor(periods), persistent=False)
        self.wx = nn.Linear(input_size, hidden_size)
        # A module's rows of the recurrent matrix, from its own columns on: the rest are always zero.
        starts = accumulate(sizes[:-1], initial=0)
        self.rows = nn.ParameterList(
            nn.Parameter(torch.empty(size, hidden_size - start))
            for size, start in zip(sizes, starts, strict=True)
        )
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.1)

    def state_sizes(self) -> Sequence[int]:
        return self.hidden_size, 1

    def initial_state(self, x: Tensor) -> Sequence[Tensor]:
        h, t = super().initial_state(x)
        return h, t.to(torch.promote_types(t.dtype, torch.float32))

    def forward(self, x: Tensor, h: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        u = torch.cat([nn.functional.pad(rows, (self.hidden_size - rows.shape[1], 0)) for rows in self.rows])
        h = torch.where(t % self.periods == 0, torch.tanh(self.wx(x) + nn.functional.linear(h, u)), h)
        return h, (t + 1) % self.longest  # wrapped, so that it never outgrows exact counting
