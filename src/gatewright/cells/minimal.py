"""Cells with no recurrent matrix."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.parts import ACTIVATIONS, symmetric, uniform, vector


class _Minimal(Cell):
    """One input product for all the gates. The two activations make different models."""

    gates: int

    def __init__(
        self, input_size: int, hidden_size: int, activation: Literal["identity", "positive"] = "identity"
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.activation = activation
        self.wx = nn.Linear(input_size, self.gates * hidden_size)
        uniform(self, hidden_size)


class MinGRU(_Minimal):
    """A GRU with one gate, which sees only the input.

    Feng, Tung, Ahmed, Bengio & Hajimirsadeghi, "Were RNNs All We Needed?", arXiv 2410.01201.
    """

    gates = 2

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor]:
        z, g = self.wx(x).chunk(2, dim=-1)
        z = torch.sigmoid(z)
        return ((1 - z) * h + z * ACTIVATIONS[self.activation](g),)


class MinLSTM(_Minimal):
    """An LSTM with two gates, which see only the input and are scaled to sum to one.

    Feng, Tung, Ahmed, Bengio & Hajimirsadeghi, "Were RNNs All We Needed?", arXiv 2410.01201.
    """

    gates = 3

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor]:
        i, f, g = self.wx(x).chunk(3, dim=-1)
        # Equal to sigmoid(f) / (sigmoid(f) + sigmoid(i)), which is 0 / 0 when both are very negative.
        f = torch.sigmoid(nn.functional.logsigmoid(f) - nn.functional.logsigmoid(i))
        return (f * h + (1 - f) * ACTIVATIONS[self.activation](g),)


class SRU(Cell):
    """The simple recurrent unit: elementwise recurrence, and a highway from input to output.

    Lei, Zhang, Wang, Dai & Artzi 2018, arXiv 1709.02755. Without peepholes it is the paper's first version.
    """

    state = ("c",)
    output = "h"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: Literal["identity", "tanh"] = "identity",
        highway_bias: float = 0.0,
        rescale: bool = True,
        peepholes: bool = True,
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.activation, self.peepholes = activation, peepholes
        self.alpha = math.sqrt(1 + 2 * math.exp(highway_bias)) if rescale else 1.0
        self.wx = nn.Linear(input_size, 3 * hidden_size, bias=False)
        self.ws = None if input_size == hidden_size else nn.Linear(input_size, hidden_size, bias=False)
        self.bf, self.br = vector(hidden_size), vector(hidden_size)
        nn.init.constant_(self.br, highway_bias)
        symmetric(self.wx.weight[: 2 * hidden_size], math.sqrt(1.5 / input_size))
        symmetric(self.wx.weight[2 * hidden_size :], math.sqrt(3 / input_size))
        if self.ws is not None:
            symmetric(self.ws.weight, self.alpha * math.sqrt(3 / input_size))
        if peepholes:
            self.vf, self.vr = vector(hidden_size), vector(hidden_size)
            symmetric(self.vf, math.sqrt(1.5))
            symmetric(self.vr, math.sqrt(1.5))

    def forward(self, x: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        f, r, g = self.wx(x).chunk(3, dim=-1)
        if self.peepholes:
            f, r = f + self.vf * c, r + self.vr * c
        f, r = torch.sigmoid(f + self.bf), torch.sigmoid(r + self.br)
        c = f * c + (1 - f) * g
        skip = self.alpha * x if self.ws is None else self.ws(x)
        return r * ACTIVATIONS[self.activation](c) + (1 - r) * skip, c
