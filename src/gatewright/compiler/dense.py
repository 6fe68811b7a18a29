"""A linear layer, and one fused with its cross-entropy: steps without a state, through the same compiler.

Each new shape of weight is compiled once, so callers should keep to a few shapes. The number of rows is free.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gatewright.compiler.eager import Step, Tensors
from gatewright.compiler.scanner import Scanner, is_transformed

# Smaller products gain less than the call costs.
_LEAST_MULTIPLICATIONS = 1 << 22


class _Affine(nn.Module):
    """Empty parameters, for which each call lends its own."""

    def __init__(self, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(0))
        self.bias = nn.Parameter(torch.empty(0)) if bias else None


_MODULES = {bias: _Affine(bias) for bias in (False, True)}
_scanner = Scanner()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    if not _repays(x, weight):
        return F.linear(x, weight, bias)
    return _run(_linear, {"x": x.reshape(1, -1, x.shape[-1])}, weight, bias).view(*x.shape[:-1], len(weight))


def linear_cross_entropy(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """The loss of each row of `hidden` under the softmax of a linear layer. A negative target has none."""
    if not _repays(hidden, weight):
        logits = F.linear(hidden, weight, bias)
        return F.cross_entropy(logits, targets.clamp(min=-1), reduction="none", ignore_index=-1)
    if targets.shape != hidden.shape[:1] or targets.max() >= len(weight):
        raise IndexError(f"there must be a target below {len(weight)} for each row")
    inputs = {"x": hidden[None], "target": targets.to(hidden.dtype)[None, :, None]}
    return _run(_cross_entropy, inputs, weight, bias).view(-1)


def _repays(x: Tensor, weight: Tensor) -> bool:
    fits = x.is_cpu and x.dtype == weight.dtype and x.dtype in (torch.float32, torch.float64)
    return (
        fits
        and not is_transformed()
        and x.numel() * len(weight) >= _LEAST_MULTIPLICATIONS
        and len(weight) < 1 << 24
    )


def _run(step: Step, inputs: dict[str, Tensor], weight: Tensor, bias: Tensor | None) -> Tensor:
    weights = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
    return _scanner(_MODULES[bias is not None], step, inputs, (), weights=weights)[0][0]


def _linear(affine: Any, inputs: Mapping[str, Tensor], state: Tensors) -> tuple[Tensors, Tensors]:
    return (F.linear(inputs["x"], affine.weight, affine.bias),), ()


def _cross_entropy(affine: Any, inputs: Mapping[str, Tensor], state: Tensors) -> tuple[Tensors, Tensors]:
    logits, target = F.linear(inputs["x"], affine.weight, affine.bias), inputs["target"]
    shifted = logits - logits.detach().amax(-1, keepdim=True)
    chosen = shifted.where(torch.arange(logits.shape[-1], dtype=logits.dtype) == target, 0)
    loss = shifted.exp().sum(-1, keepdim=True).log() - chosen.sum(-1, keepdim=True)
    return (loss.where(target >= 0, 0),), ()
