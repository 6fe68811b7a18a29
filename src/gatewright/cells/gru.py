"""The two forms of the GRU. No change of weights turns one into the other."""

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.parts import uniform, vector


class GRU(Cell):
    """The GRU as in torch: the reset gate acts after the recurrent product.

    Cho et al. 2014, arXiv 1406.1078, in the form of torch.nn.GRU.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        self.wx = nn.Linear(input_size, 3 * hidden_size)
        self.wh = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        self.inner_bias = vector(hidden_size)  # the reset gate scales it, so wx's bias cannot stand in
        uniform(self, hidden_size)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor]:
        xr, xz, xg = self.wx(x).chunk(3, dim=-1)
        hr, hz, hg = self.wh(h).chunk(3, dim=-1)
        r, z = torch.sigmoid(xr + hr), torch.sigmoid(xz + hz)
        g = torch.tanh(xg + r * (hg + self.inner_bias))
        return ((1 - z) * g + z * h,)


class ChoGRU(Cell):
    """The original GRU: the reset gate acts before the recurrent product.

    Cho et al. 2014, arXiv 1406.1078; Chung et al. 2014, arXiv 1412.3555.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        self.wx = nn.Linear(input_size, 3 * hidden_size)
        self.wh = nn.Linear(hidden_size, 2 * hidden_size, bias=False)
        self.wg = nn.Linear(hidden_size, hidden_size, bias=False)
        uniform(self, hidden_size)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor]:
        xr, xz, xg = self.wx(x).chunk(3, dim=-1)
        hr, hz = self.wh(h).chunk(2, dim=-1)
        r, z = torch.sigmoid(xr + hr), torch.sigmoid(xz + hz)
        g = torch.tanh(xg + self.wg(r * h))
        return (z * g + (1 - z) * h,)
