"""The ELSTM."""

from typing import Literal

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.parts import ACTIVATIONS, clipped, positive, set_gate_bias, uniform


class ELSTM(Cell):
    """An LSTM with no input gate and an ELU output gate, from a retracted paper.

    Li, Wang, Wang, Qu, Dong & Dong, Expert Systems 41(6), doi 10.1111/exsy.13211 (retracted). Neither state
    is bounded, so it can overflow. `cap` limits the output gate and `clip` the cell state.
    """

    state = ("h", "c")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: Literal["elu", "sigmoid", "tanh", "relu"] = "elu",
        alpha: float = 1.0,
        forget_bias: float | None = None,
        cap: float | None = None,
        clip: float | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.activation, self.alpha = activation, alpha
        self.cap, self.clip = positive("cap", cap), positive("clip", clip)
        self.wx = nn.Linear(input_size, 3 * hidden_size)
        self.wh = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        uniform(self, hidden_size)
        set_gate_bias(self.wx.bias, 0, hidden_size, forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        f, g, o = (self.wx(x) + self.wh(h)).chunk(3, dim=-1)
        c = clipped(torch.sigmoid(f) * c + torch.tanh(g), self.clip)
        o = nn.functional.elu(o, self.alpha) if self.activation == "elu" else ACTIVATIONS[self.activation](o)
        return clipped(o, self.cap) * torch.tanh(c), c
