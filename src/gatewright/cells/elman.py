"""Recurrent networks without gates."""

from typing import Literal

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.options import require
from gatewright.cells.parts import ACTIVATIONS, symmetric, uniform, vector


class Elman(Cell):
    """The plain recurrent network, as torch's RNN.

    Elman, "Finding structure in time", Cognitive Science, 1990.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: Literal["tanh", "relu"] = "tanh",
        bias: bool = True,
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.activation = activation
        self.wx = nn.Linear(input_size, hidden_size, bias=bias)
        self.wh = nn.Linear(hidden_size, hidden_size, bias=False)
        uniform(self, hidden_size)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor]:
        return (ACTIVATIONS[self.activation](self.wx(x) + self.wh(h)),)


class IndRNN(Cell):
    """A ReLU network in which each unit recurs on itself alone; stack two layers or more.

    Li, Li, Cook, Zhu & Gao 2018, arXiv 1803.04831. For sequences of T steps their bound is gamma^(1/T), with
    gamma from 2 to 5. `long_memory` starts the last layer's recurrent weights between 1/bound and bound.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bound: float = 1.0,
        long_memory: bool = False,
        layer: int = 0,
        num_layers: int = 1,
    ) -> None:
        super().__init__(input_size, hidden_size)
        require(bound > 0, "bound", bound, "a number above 0")
        require(bound > 1 or not long_memory, "bound", bound, "a number above 1 with long_memory")
        self.bound = bound
        self.wx = nn.Linear(input_size, hidden_size)
        self.u = vector(hidden_size)
        symmetric(self.wx.weight, (6 / (65 * input_size)) ** 0.5)
        nn.init.zeros_(self.wx.bias)
        nn.init.uniform_(self.u, 1 / bound if long_memory and layer == num_layers - 1 else 0, bound)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor]:
        return (torch.relu(self.wx(x) + self.u.clamp(-self.bound, self.bound) * h),)
