"""The LSTM, and the variants that add peepholes to it or tie its gates."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.parts import clipped, positive, projection, set_gate_bias, uniform, vector


def lstm_update(gates: Sequence[Tensor], c: Tensor) -> tuple[Tensor, Tensor]:
    """The LSTM's new (h, c), from its gates before their activations."""
    i, f, g, o = gates
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


class _Projected(Cell):
    """The weights of an LSTM whose h may be projected down to `proj_size` units."""

    state = ("h", "c")

    def __init__(self, input_size: int, hidden_size: int, gates: int, proj_size: int) -> None:
        super().__init__(input_size, hidden_size)
        self.project = projection(hidden_size, proj_size)
        self.wx = nn.Linear(input_size, gates * hidden_size)
        self.wh = nn.Linear(proj_size or hidden_size, gates * hidden_size, bias=False)

    def state_sizes(self) -> Sequence[int]:
        return self.wh.in_features, self.hidden_size


class LSTM(_Projected):
    """The standard LSTM, as in torch.

    Hochreiter & Schmidhuber 1997. Forget gate: Gers, Schmidhuber & Cummins 2000. Forget bias: Jozefowicz,
    Zaremba & Sutskever 2015. Projection: Sak, Senior & Beaufays 2014, arXiv 1402.1128.
    """

    def __init__(
        self, input_size: int, hidden_size: int, forget_bias: float | None = None, proj_size: int = 0
    ) -> None:
        super().__init__(input_size, hidden_size, 4, proj_size)
        uniform(self, hidden_size)
        set_gate_bias(self.wx.bias, 1, hidden_size, forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        h, c = lstm_update((self.wx(x) + self.wh(h)).chunk(4, dim=-1), c)
        return self.project(h), c


class Peephole(_Projected):
    """An LSTM whose gates also see the cell state, through diagonal weights.

    Gers & Schmidhuber, "Recurrent nets that time and count", 2000; Sak, Senior & Beaufays 2014.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float | None = None,
        proj_size: int = 0,
        clip: float | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, 4, proj_size)
        self.clip = positive("clip", clip)
        self.pi, self.pf, self.po = (vector(hidden_size) for _ in range(3))
        uniform(self, hidden_size)
        set_gate_bias(self.wx.bias, 1, hidden_size, forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = (self.wx(x) + self.wh(h)).chunk(4, dim=-1)
        c = torch.sigmoid(f + self.pf * c) * c + torch.sigmoid(i + self.pi * c) * torch.tanh(g)
        c = clipped(c, self.clip)
        return self.project(torch.sigmoid(o + self.po * c) * torch.tanh(c)), c


class CIFG(_Projected):
    """An LSTM whose input gate is one minus its forget gate.

    Greff et al., "LSTM: A Search Space Odyssey", arXiv 1503.04069.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float | None = None,
        proj_size: int = 0,
        peepholes: bool = False,
    ) -> None:
        super().__init__(input_size, hidden_size, 3, proj_size)
        self.peepholes = peepholes
        if peepholes:
            self.pf, self.po = vector(hidden_size), vector(hidden_size)
        uniform(self, hidden_size)
        set_gate_bias(self.wx.bias, 0, hidden_size, forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        f, g, o = (self.wx(x) + self.wh(h)).chunk(3, dim=-1)
        f = torch.sigmoid(f + self.pf * c if self.peepholes else f)
        c = f * c + (1 - f) * torch.tanh(g)
        o = torch.sigmoid(o + self.po * c if self.peepholes else o)
        return self.project(o * torch.tanh(c)), c


class Coupled(Cell):
    """An LSTM with no forget gate of its own and no tanh on its output.

    Rana & Atique, "Long Short-Term Memory Used for Enhancing Bilingual Machine Translation Approach", 2020.
    """

    state = ("h", "c")

    def __init__(self, input_size: int, hidden_size: int, forget_bias: float | None = None) -> None:
        super().__init__(input_size, hidden_size)
        self.wx = nn.Linear(input_size, 3 * hidden_size)
        self.wh = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        uniform(self, hidden_size)
        set_gate_bias(self.wx.bias, 0, hidden_size, None if forget_bias is None else -forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, g, o = (self.wx(x) + self.wh(h)).chunk(3, dim=-1)
        i = torch.sigmoid(i)
        c = (1 - i) * c + i * torch.tanh(g)
        return torch.sigmoid(o) * c, c
