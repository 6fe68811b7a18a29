"""The layer-normalised LSTM."""

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.options import require
from gatewright.cells.parts import per_gate, set_gate_bias, uniform, vector


class LayerNormLSTM(Cell):
    """An LSTM that normalises both of its products, and the cell state on its way out.

    Ba, Kiros & Hinton, "Layer Normalization", arXiv 1607.06450. With one unit the output ignores c.
    """

    state = ("h", "c")

    def __init__(
        self, input_size: int, hidden_size: int, eps: float = 1e-5, forget_bias: float | None = None
    ) -> None:
        super().__init__(input_size, hidden_size)
        require(eps > 0, "eps", eps, "a number above 0")
        self.wx = nn.Linear(input_size, 4 * hidden_size, bias=False)
        self.wh = nn.Linear(hidden_size, 4 * hidden_size, bias=False)
        self.bias = vector(4 * hidden_size)
        self.norm_x = nn.LayerNorm(4 * hidden_size, eps)
        self.norm_h = nn.LayerNorm(4 * hidden_size, eps)
        self.norm_c = nn.LayerNorm(hidden_size, eps)
        uniform(self.wx, hidden_size)
        per_gate(nn.init.orthogonal_, self.wh.weight, 4)
        set_gate_bias(self.bias, 1, hidden_size, forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = (self.norm_x(self.wx(x)) + self.bias + self.norm_h(self.wh(h))).chunk(4, dim=-1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(self.norm_c(c)), c
