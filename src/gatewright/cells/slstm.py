"""The scalar-memory cell of xLSTM."""

from typing import Literal

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.options import require


class SLSTM(Cell):
    """xLSTM's sLSTM: an exponential input gate, a normaliser, and recurrence within heads.

    Beck et al., "xLSTM", arXiv 2405.04517. This is the cell alone, without the convolution and the norm that
    the authors' block puts around it.
    """

    state = ("h", "c", "n", "m")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        heads: int = 4,
        forget_gate: Literal["sigmoid", "exp"] = "sigmoid",
        layer: int = 0,
        num_layers: int = 1,
    ) -> None:
        super().__init__(input_size, hidden_size)
        require(
            heads > 0 and hidden_size % heads == 0, "heads", heads, f"a divisor of its {hidden_size} units"
        )
        self.heads, self.forget_gate = heads, forget_gate
        width = hidden_size // heads
        self.wx = nn.Linear(input_size, 4 * hidden_size)
        self.blocks = nn.Parameter(torch.zeros(heads, 4, width, width))  # (head, gate, to, from)
        nn.init.normal_(self.wx.weight, std=(2 / (5 * input_size)) ** 0.5)
        nn.init.zeros_(self.wx.bias)
        power = 0.3 + 1.3 * layer / max(num_layers - 1, 1)
        forget_bias = 5 - 12 * torch.linspace(0, 1, width) ** power
        self.wx.bias.detach()[hidden_size : 2 * hidden_size] = forget_bias.repeat(heads)

    def forward(self, x: Tensor, h: Tensor, c: Tensor, n: Tensor, m: Tensor) -> tuple[Tensor, ...]:
        recurrent = torch.einsum("bnd,nged->bgne", h.unflatten(-1, (self.heads, -1)), self.blocks)
        i, f, g, o = (self.wx(x) + recurrent.flatten(1)).chunk(4, dim=-1)
        log_f = nn.functional.logsigmoid(f) if self.forget_gate == "sigmoid" else f
        # m cancels in h: it only keeps the exponentials at 1 or below. A fresh unit has nothing to keep.
        fresh = n == 0
        kept = torch.where(fresh, i, log_f + m)
        m = torch.maximum(kept, i)
        i, f = torch.exp(i - m), torch.where(fresh, 0.0, torch.exp(kept - m))
        c, n = f * c + i * torch.tanh(g), f * n + i
        return torch.sigmoid(o) * c / n, c, n, m
