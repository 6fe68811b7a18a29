"""LSTMs that gate their depth."""

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.lstm import lstm_update
from gatewright.cells.options import require
from gatewright.cells.parts import set_gate_bias, uniform, vector


class DepthAdaptive(Cell):
    """LSTMs in series within a step, each on a learned share of the units; an approximation of DA-LSTM.

    The idea is from the abstract of Zhang, Chow & Chan, arXiv 1903.02082. The equations are Gatewright's own,
    not that paper's. The soft mask is that of Jernite et al., arXiv 1611.06188.
    """

    state = ("h", "c")
    units: Tensor

    def __init__(
        self, input_size: int, hidden_size: int, depth: int = 2, sharpness: float = 1.0, eps: float = 1e-5
    ) -> None:
        super().__init__(input_size, hidden_size)
        require(depth > 0, "depth", depth, "1 or more")
        require(sharpness > 0, "sharpness", sharpness, "a number above 0")
        require(0 <= eps < 0.5, "eps", eps, "a number from 0 to below 0.5")
        self.sharpness, self.eps = sharpness, eps
        self.register_buffer("units", torch.arange(1.0, hidden_size + 1), persistent=False)
        self.wx = nn.Linear(input_size, 4 * hidden_size, bias=False)
        self.wh = nn.ModuleList(nn.Linear(hidden_size, 4 * hidden_size) for _ in range(depth))
        uniform(self, hidden_size)
        self.share_x = nn.Linear(input_size, 1, bias=False)
        self.share_h = nn.ModuleList(nn.Linear(hidden_size, 1) for _ in range(depth))
        for parameter in (self.share_x.weight, *self.share_h.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        for stage, (wh, share_h) in enumerate(zip(self.wh, self.share_h, strict=True)):
            share = torch.sigmoid(share_h(h) if stage else share_h(h) + self.share_x(x))
            e = torch.sigmoid(self.sharpness * (share * self.hidden_size - self.units))
            e = torch.where(e < self.eps, 0.0, torch.where(e > 1 - self.eps, 1.0, e))
            gates = wh(e * h) if stage else wh(e * h) + self.wx(x)
            new_h, new_c = lstm_update(gates.chunk(4, dim=-1), c)
            h, c = e * new_h + (1 - e) * h, e * new_c + (1 - e) * c
        return h, c


class DepthGated(Cell):
    """A peephole LSTM with a gated path from the cell state of the layer below.

    Yao, Cohn, Vylomova, Duh & Dyer 2015, arXiv 1508.03790.
    """

    state = ("h", "c")
    below = ("c",)

    def __init__(
        self, input_size: int, hidden_size: int, forget_bias: float | None = None, layer: int = 0
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.wx = nn.Linear(input_size, 4 * hidden_size)
        self.wh = nn.Linear(hidden_size, 4 * hidden_size, bias=False)
        self.wd = nn.Linear(input_size, hidden_size)
        self.pi, self.pf, self.po, self.pd = (vector(hidden_size) for _ in range(4))
        if layer == 0:
            self.wv = nn.Linear(input_size, hidden_size, bias=False)
        else:
            self.qd = vector(hidden_size)
        uniform(self, hidden_size)
        set_gate_bias(self.wx.bias, 1, hidden_size, forget_bias)

    def forward(
        self, x: Tensor, h: Tensor, c: Tensor, c_below: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        i, f, g, o = (self.wx(x) + self.wh(h)).chunk(4, dim=-1)
        d = self.wd(x) + self.pd * c
        if c_below is None:
            lifted = torch.sigmoid(d) * self.wv(x)
        else:
            lifted = torch.sigmoid(d + self.qd * c_below) * c_below
        c = torch.sigmoid(f + self.pf * c) * c + torch.sigmoid(i + self.pi * c) * torch.tanh(g) + lifted
        return torch.sigmoid(o + self.po * c) * torch.tanh(c), c
