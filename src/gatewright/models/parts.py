"""What the networks share."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from gatewright.cells import CellSpec
from gatewright.compiler import Scanner
from gatewright.devices import send
from gatewright.layers import Recurrent, keep_mask, linear, linear_cross_entropy

State = tuple[Tensor, ...]
"""One tensor of (layers, batch, width) for each of the cell's states."""


def recurrent_layers(
    settings: Any, cell: CellSpec, input_size: int, hidden: int, **options: Any
) -> Recurrent:
    """The layers that a run's settings, or an architecture, ask for."""
    shared = ("dropout", "residual", "locked_dropout", "weight_drop", "zoneout")
    options |= {name: getattr(settings, name) for name in shared}
    return Recurrent(cell, input_size, hidden, settings.layers, **options)


def look_up(table: Tensor, ids: Tensor) -> Tensor:
    """Rows of a table. A sparse gradient saves time on the CPU; a GPU would have to wait for its size."""
    return F.embedding(send(ids, table.device), table, sparse=table.is_cpu)


def is_table(name: str) -> bool:
    """Whether the parameter of this name is one that `look_up` may read."""
    return name.endswith("embedding") or name == "output"


class TokenNetwork(nn.Module):
    """Abstract: a network that predicts tokens. Ids are (steps, batch), and may come from any device."""

    architecture: Any
    bias: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.scanner = Scanner()

    @property
    def output_weight(self) -> Tensor:
        """(vocabulary, width): the embedding itself, if the two are tied."""
        raise NotImplementedError

    def logits(self, features: Tensor) -> Tensor:
        """A score for every token of the vocabulary."""
        return linear(features, self.output_weight, self.bias)

    def losses(self, features: Tensor, targets: Tensor) -> Tensor:
        """Each target's negative log-probability under the exact softmax, for features of (tokens, width)."""
        return linear_cross_entropy(features, self.output_weight, self.bias, send(targets, features.device))

    def _drop(self, x: Tensor, rate: float | None = None, scale: float = 1.0) -> Tensor:
        rate = self.architecture.dropout if rate is None else rate
        if not (self.training and rate):
            return x if scale == 1 else x * scale
        mask = keep_mask(x, x.shape[1:] if self.architecture.locked_dropout else x.shape, rate)
        return x * (mask if scale == 1 else mask.mul_(scale))
