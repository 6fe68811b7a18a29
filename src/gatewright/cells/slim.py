"""The SLIM LSTMs: the candidate keeps all its terms, and the three gates lose some."""

from torch import Tensor, nn

from gatewright.cells.base import Cell
from gatewright.cells.lstm import lstm_update
from gatewright.cells.parts import set_gate_bias, uniform, vector


class _Slim(Cell):
    """An input matrix for the candidate, and what the gates keep: their recurrent rows, their bias."""

    state = ("h", "c")

    def __init__(
        self, input_size: int, hidden_size: int, recurrent: bool, bias: bool, forget_bias: float | None = None
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.wx = nn.Linear(input_size, hidden_size)
        self.wh = nn.Linear(hidden_size, (4 if recurrent else 1) * hidden_size, bias=False)
        if bias:
            self.bi, self.bf, self.bo = (vector(hidden_size) for _ in range(3))
        uniform(self, hidden_size)
        if bias:
            set_gate_bias(self.bf, 0, hidden_size, forget_bias)


class Slim1(_Slim):
    """An LSTM whose gates do not see the input.

    Lu & Salem 2017, arXiv 1701.03441; Salem 2018, arXiv 1812.11391.
    """

    def __init__(self, input_size: int, hidden_size: int, forget_bias: float | None = None) -> None:
        super().__init__(input_size, hidden_size, recurrent=True, bias=True, forget_bias=forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = self.wh(h).chunk(4, dim=-1)
        return lstm_update((i + self.bi, f + self.bf, g + self.wx(x), o + self.bo), c)


class Slim2(_Slim):
    """An LSTM whose gates have neither input nor bias.

    Lu & Salem 2017, arXiv 1701.03441; Salem 2018, arXiv 1812.11391.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size, recurrent=True, bias=False)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = self.wh(h).chunk(4, dim=-1)
        return lstm_update((i, f, g + self.wx(x), o), c)


class Slim3(_Slim):
    """An LSTM whose gates are learned constants.

    Lu & Salem 2017, arXiv 1701.03441; Salem 2018, arXiv 1812.11391.
    """

    def __init__(self, input_size: int, hidden_size: int, forget_bias: float | None = None) -> None:
        super().__init__(input_size, hidden_size, recurrent=False, bias=True, forget_bias=forget_bias)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        return lstm_update((self.bi, self.bf, self.wx(x) + self.wh(h), self.bo), c)
