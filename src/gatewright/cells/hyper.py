"""The HyperLSTM."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.options import require
from gatewright.cells.parts import per_gate


class _NormedLSTM(nn.Module):
    """What the two LSTMs share: their weights, and the update from the gates, each normalised by itself."""

    def __init__(self, input_size: int, hidden_size: int, layer_norm: bool, dropout: float) -> None:
        super().__init__()
        self.wx = nn.Linear(input_size, 4 * hidden_size, bias=False)
        self.wh = nn.Linear(hidden_size, 4 * hidden_size, bias=False)
        self.bias = nn.Parameter(torch.zeros(4 * hidden_size))
        self.norm_i, self.norm_f, self.norm_g, self.norm_o, self.norm_c = (
            nn.LayerNorm(hidden_size, eps=1e-3) if layer_norm else nn.Identity() for _ in range(5)
        )
        self.drop = nn.Dropout(dropout) if dropout else nn.Identity()
        nn.init.xavier_uniform_(self.wx.weight)
        per_gate(nn.init.orthogonal_, self.wh.weight, 4)

    def forward(self, gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = (gates + self.bias).chunk(4, dim=-1)
        i, f, g, o = self.norm_i(i), self.norm_f(f), self.norm_g(g), self.norm_o(o)
        c = torch.sigmoid(f + 1) * c + torch.sigmoid(i) * self.drop(torch.tanh(g))
        return torch.sigmoid(o) * torch.tanh(self.norm_c(c)), c


class _RowValues(nn.Module):
    """From the small LSTM's output, through an embedding per gate, to a value for each main row."""

    def __init__(self, hyper_size: int, embedding_size: int, hidden_size: int, scale: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(hyper_size, 4 * embedding_size, bias=scale)
        start = 0.1 / embedding_size if scale else 0.0  # scales start at exactly 0.1, shifts at 0
        self.expand = nn.Parameter(torch.full((4, embedding_size, hidden_size), start))
        if scale:
            nn.init.zeros_(self.embed.weight)
            nn.init.ones_(self.embed.bias)
        else:
            nn.init.normal_(self.embed.weight, std=0.01)

    def forward(self, hyper_h: Tensor) -> Tensor:
        embeddings = self.embed(hyper_h).chunk(4, dim=-1)
        return torch.cat([z @ self.expand[gate] for gate, z in enumerate(embeddings)], dim=-1)


class Hyper(Cell):
    """An LSTM whose rows are rescaled at every step by a second, small LSTM.

    Ha, Dai & Le, "HyperNetworks", arXiv 1609.09106. The small LSTM gets no gradient in the first update.
    """

    state = ("h", "c", "hyper_h", "hyper_c")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        hyper_size: int = 128,
        embedding_size: int = 16,
        layer_norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(input_size, hidden_size)
        require(hyper_size > 0, "hyper_size", hyper_size, "1 or more")
        require(embedding_size > 0, "embedding_size", embedding_size, "1 or more")
        require(0 <= dropout < 1, "dropout", dropout, "a number from 0 to below 1")
        self.hyper_size = hyper_size
        self.main = _NormedLSTM(input_size, hidden_size, layer_norm, dropout)
        self.small = _NormedLSTM(input_size + hidden_size, hyper_size, layer_norm, 0.0)
        self.scale_x, self.scale_h, self.shift = (
            _RowValues(hyper_size, embedding_size, hidden_size, scale) for scale in (True, True, False)
        )

    def state_sizes(self) -> Sequence[int]:
        return self.hidden_size, self.hidden_size, self.hyper_size, self.hyper_size

    def forward(self, x: Tensor, h: Tensor, c: Tensor, hh: Tensor, cc: Tensor) -> tuple[Tensor, ...]:
        hh, cc = self.small(self.small.wx(torch.cat([x, h], dim=-1)) + self.small.wh(hh), cc)
        gates = self.scale_x(hh) * self.main.wx(x) + self.scale_h(hh) * self.main.wh(h) + self.shift(hh)
        return *self.main(gates, c), hh, cc
