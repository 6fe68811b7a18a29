"""The language model's network: embedding, recurrent layers, output."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gatewright.cells import CellSpec
from gatewright.devices import send
from gatewright.errors import InputError
from gatewright.layers import as_tuple, linear
from gatewright.models import limits
from gatewright.models.parts import State, TokenNetwork, look_up, recurrent_layers
from gatewright.models.validated import Validated, setting
from gatewright.text import END


@dataclass(frozen=True, kw_only=True)
class Architecture(Validated):
    """All that defines the network, apart from its cell.

    Saved models hold every field. A default is the behaviour of the models that were saved without it.
    """

    vocabulary: int = setting(least=1, most=limits.MOST_TOKENS)
    embedding: int = setting(least=1, most=limits.MOST_EMBEDDING)
    hidden: int = setting(least=1, most=limits.MOST_UNITS)
    layers: int = setting(least=1, most=limits.MOST_LAYERS)
    tied: bool
    one_hot: bool
    residual: bool
    lines: bool
    """Whether the state starts afresh at each line."""
    dropout: float = setting(least=0, below=1)
    locked_dropout: bool
    weight_drop: float = setting(least=0, below=1)
    zoneout: float = setting(least=0, below=1)
    embedding_scale: float = setting(1.0, above=0)
    """A factor on the cell's input. Tied vectors that suit the output are too faint as an input."""
    embedding_dropout: float | None = setting(None, least=0, below=1)
    """None stands for `dropout`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.one_hot and self.tied:
            raise InputError("One-hot input has no embedding to tie to the output. Drop one of the two.")

    @property
    def vocabularies(self) -> tuple[int, ...]:
        return (self.vocabulary,)


class LanguageNetwork(TokenNetwork):
    """Predicts each next token of a text."""

    architecture: Architecture

    def __init__(self, architecture: Architecture, cell: CellSpec) -> None:
        super().__init__()
        self.architecture = a = architecture
        self.embedding = None if a.one_hot else nn.Parameter(torch.randn(a.vocabulary, a.embedding))
        self.recurrent = recurrent_layers(a, cell, a.vocabulary if a.one_hot else a.embedding, a.hidden)
        width = self.recurrent.output_size
        self.projection = nn.Linear(width, a.embedding, False) if a.tied and width != a.embedding else None
        self.output = None if a.tied else nn.Parameter(torch.randn(a.vocabulary, width))
        self.bias = nn.Parameter(torch.zeros(a.vocabulary))
        with torch.no_grad():
            self.output_weight.mul_(self.output_weight.shape[1] ** -0.5)

    @property
    def output_weight(self) -> Tensor:
        weight = self.embedding if self.output is None else self.output
        assert weight is not None
        return weight

    def forward(self, ids: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """The features from which each next token is predicted, and the last state."""
        ids = send(ids, self.bias.device)
        if self.embedding is None:
            x = self.bias.new_zeros(*ids.shape, len(self.bias)).scatter_(-1, ids[..., None], 1.0)
        else:
            x = look_up(self.embedding, ids)
        return self.advance(x, state, ids == END if self.architecture.lines else None)

    def advance(self, x: Tensor, state: State | None, reset: Tensor | None) -> tuple[Tensor, State]:
        """As `forward`, from embedded tokens."""
        a = self.architecture
        if self.embedding is not None:
            x = self._drop(x, a.embedding_dropout, a.embedding_scale)
        y, last = self.recurrent(x, state, reset=reset)
        y = self._drop(y)
        if self.projection is not None:
            y = linear(y, self.projection.weight)
        return y, as_tuple(last)
