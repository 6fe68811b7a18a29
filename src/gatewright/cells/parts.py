"""Pieces that many cells share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gatewright.cells.options import require

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda a: a,
    "positive": lambda a: torch.where(a >= 0, a + 0.5, torch.sigmoid(a)),
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


def symmetric(weight: Tensor, limit: float) -> None:
    """Start `weight` uniform in +-limit."""
    nn.init.uniform_(weight, -limit, limit)


def uniform(module: nn.Module, hidden_size: int) -> None:
    """Torch's rule for recurrent layers: every parameter starts uniform in +-1/sqrt(hidden_size)."""
    for parameter in module.parameters():
        symmetric(parameter, hidden_size**-0.5)


def per_gate(initialise: Callable[[Tensor], Tensor], weight: Tensor, gates: int) -> None:
    """Start each gate's rows of a stacked matrix as a matrix of its own."""
    for rows in weight.detach().chunk(gates):
        initialise(rows)


def set_gate_bias(bias: Tensor, gate: int, hidden_size: int, value: float | None) -> None:
    """Start one gate's part of a stacked bias at `value`, if there is one."""
    if value is not None:
        nn.init.constant_(bias[gate * hidden_size : (gate + 1) * hidden_size], value)


def vector(size: int) -> nn.Parameter:
    """A diagonal matrix or a lone bias, at zero."""
    return nn.Parameter(torch.zeros(size))


def projection(hidden_size: int, proj_size: int) -> nn.Module:
    """The map from `hidden_size` units down to `proj_size`; 0 means none."""
    require(0 <= proj_size < hidden_size, "proj_size", proj_size, f"0 (off) to {hidden_size - 1}")
    return nn.Linear(hidden_size, proj_size, bias=False) if proj_size else nn.Identity()


def positive(option: str, value: float | None) -> float | None:
    """`value`, which is either off or above zero."""
    require(value is None or value > 0, option, value, "a number above 0")
    return value


def clipped(value: Tensor, limit: float | None) -> Tensor:
    """`value` kept within +-limit, if there is one."""
    return value if limit is None else value.clamp(-limit, limit)
