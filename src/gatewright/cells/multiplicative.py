"""LSTMs in which the input and the state multiply each other before the gates see them."""

import torch
from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.lstm import LSTM, lstm_update
from gatewright.cells.options import require
from gatewright.cells.parts import set_gate_bias, symmetric


class _RowNormed(nn.Linear):
    """Weight normalisation by rows. Unlike torch's parametrisation, it can be pickled."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(in_features, out_features, bias)
        self.gain = nn.Parameter(torch.ones(out_features, 1))

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.linear(input, self.gain * nn.functional.normalize(self.weight, dim=1), self.bias)


class Multiplicative(Cell):
    """An LSTM whose gates see a product of input and state in place of the state.

    Krause, Lu, Murray & Renals 2016, arXiv 1609.07959. It is not the matrix-memory mLSTM of xLSTM.
    """

    state = ("h", "c")

    def __init__(
        self, input_size: int, hidden_size: int, forget_bias: float = 3.0, weight_norm: bool = False
    ) -> None:
        super().__init__(input_size, hidden_size)
        linear = _RowNormed if weight_norm else nn.Linear
        self.mx = linear(input_size, hidden_size, bias=False)
        self.mh = linear(hidden_size, hidden_size, bias=False)
        self.wx = linear(input_size, 4 * hidden_size)
        self.wh = linear(hidden_size, 4 * hidden_size, bias=False)
        for product in (self.mx, self.mh, self.wx, self.wh):
            nn.init.orthogonal_(product.weight)
            if isinstance(product, _RowNormed):
                product.gain.detach().copy_(product.weight.detach().norm(dim=1, keepdim=True))
        nn.init.zeros_(self.wx.bias)
        set_gate_bias(self.wx.bias, 1, hidden_size, forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        m = self.mx(x) * self.mh(h)
        return lstm_update((self.wx(x) + self.wh(m)).chunk(4, dim=-1), c)


def _round(reads: int, gates: int, rank: int, hidden_size: int) -> nn.Module:
    """One round's map, from the vector that it reads to the one that it gates."""
    last = nn.Linear(rank or reads, gates)
    nn.init.zeros_(last.bias)
    if not rank:
        symmetric(last.weight, hidden_size**-0.5)
        return last
    first = nn.Linear(reads, rank, bias=False)
    std = (reads * rank) ** -0.25
    for factor in (first, last):
        nn.init.trunc_normal_(factor.weight, std=std, a=-2 * std, b=2 * std)
    return nn.Sequential(first, last)


class Mogrifier(LSTM):
    """An LSTM whose input and state first gate each other, in turns.

    Melis, Kocisky & Blunsom 2020, arXiv 1909.01792. A rank of 0 means full matrices. `cap_input` keeps the
    input gate below one minus the forget gate, as the authors' code does.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        rounds: int = 5,
        rank: int = 0,
        cap_input: bool = False,
        forget_bias: float | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, forget_bias)
        require(rounds >= 0, "rounds", rounds, "0 or more")
        require(rank >= 0, "rank", rank, "0 (full) or more")
        self.cap_input = cap_input
        sizes = (hidden_size, input_size), (input_size, hidden_size)
        self.rounds = nn.ModuleList(_round(*sizes[j % 2], rank, hidden_size) for j in range(rounds))

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        for j, q in enumerate(self.rounds):
            if j % 2 == 0:
                x = 2 * torch.sigmoid(q(h)) * x
            else:
                h = 2 * torch.sigmoid(q(x)) * h
        i, f, g, o = (self.wx(x) + self.wh(h)).chunk(4, dim=-1)
        i, f = torch.sigmoid(i), torch.sigmoid(f)
        c = f * c + (torch.minimum(i, 1 - f) if self.cap_input else i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(c), c
