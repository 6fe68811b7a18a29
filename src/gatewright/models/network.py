"""The language model's network: embedding, recurrent layers, output."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gatewright.cells import CellSpec
from gatewright.compiler import Scanner
from gatewright.errors import InputError
from gatewright.layers import Recurrent, as_tuple, keep_mask, linear, linear_cross_entropy
from gatewright.models.validated import Validated, setting
from gatewright.text import END

State = tuple[Tensor, ...]
"""One tensor of (layers, batch, width) for each of the cell's states."""


@dataclass(frozen=True, kw_only=True)
class Architecture(Validated):
    """All that defines the network, apart from its cell.

    Saved models hold every field. A default is the behaviour of the models that were saved without it.
    """

    vocabulary: int = setting(least=1)
    embedding: int = setting(least=1)
    hidden: int = setting(least=1)
    layers: int = setting(least=1)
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


class LanguageNetwork(nn.Module):
    """Tensors of ids are (steps, batch)."""

    def __init__(self, architecture: Architecture, cell: CellSpec) -> None:
        super().__init__()
        self.architecture = a = architecture
        self.embedding = None if a.one_hot else nn.Parameter(torch.randn(a.vocabulary, a.embedding))
        self.recurrent = Recurrent(
            cell,
            a.vocabulary if a.one_hot else a.embedding,
            a.hidden,
            a.layers,
            dropout=a.dropout,
            residual=a.residual,
            locked_dropout=a.locked_dropout,
            weight_drop=a.weight_drop,
            zoneout=a.zoneout,
        )
        width = self.recurrent.output_size
        self.projection = nn.Linear(width, a.embedding, False) if a.tied and width != a.embedding else None
        self.output = None if a.tied else nn.Parameter(torch.randn(a.vocabulary, width))
        self.bias = nn.Parameter(torch.zeros(a.vocabulary))
        self.scanner = Scanner()
        with torch.no_grad():
            self.output_weight.mul_(self.output_weight.shape[1] ** -0.5)

    @property
    def output_weight(self) -> Tensor:
        """(vocabulary, width): the embedding itself, if the two are tied."""
        weight = self.embedding if self.output is None else self.output
        assert weight is not None
        return weight

    def forward(self, ids: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """The features from which each next token is predicted, and the last state."""
        if self.embedding is None:
            x = self.bias.new_zeros(*ids.shape, len(self.bias)).scatter_(-1, ids[..., None], 1.0)
        else:
            x = F.embedding(ids, self.embedding, sparse=True)
        return self.advance(x, state, ids == END if self.architecture.lines else None)

    def advance(self, x: Tensor, state: State | None, reset: Tensor | None) -> tuple[Tensor, State]:
        """As `forward`, from embedded tokens."""
        a = self.architecture
        if self.embedding is not None:
            rate = a.dropout if a.embedding_dropout is None else a.embedding_dropout
            x = self._drop(x, rate, a.embedding_scale)
        y, last = self.recurrent(x, state, reset=reset)
        y = self._drop(y, a.dropout)
        if self.projection is not None:
            y = linear(y, self.projection.weight)
        return y, as_tuple(last)

    def logits(self, features: Tensor) -> Tensor:
        """A score for every token of the vocabulary."""
        return linear(features, self.output_weight, self.bias)

    def losses(self, features: Tensor, targets: Tensor) -> Tensor:
        """Each target's negative log-probability under the exact softmax, for features of (tokens, width)."""
        return linear_cross_entropy(features, self.output_weight, self.bias, targets)

    def _drop(self, x: Tensor, rate: float, scale: float = 1.0) -> Tensor:
        if not (self.training and rate):
            return x if scale == 1 else x * scale
        shape = x.shape[1:] if self.architecture.locked_dropout else x.shape
        return x * keep_mask(x, shape, rate).mul_(scale)
