"""Torch functions that the trace writes out in simpler ones, from which autograd then derives the gradient.

Torch's own gradients for them read values, or are single large operations. A rewrite returns None to decline.
"""

from collections.abc import Callable
from functools import partial
from inspect import signature
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_WIDEST_CONVOLUTION = 1024


class _Stored(torch.autograd.Function):
    """Has a kernel store a value and its gradient, where it would compute them again for each slice."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return torch.alias_copy(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return torch.alias_copy(gradients[0])


def _cumprod(input: Tensor, dim: int) -> Tensor:
    """In rounds that each double the reach. It never divides, so zeros do no harm."""
    x, reach = input.movedim(dim, -1), 1
    while reach < x.shape[-1]:
        x = _Stored.apply(x)
        x, reach = x * F.pad(x[..., :-reach], (reach, 0), value=1), 2 * reach
    return x.movedim(-1, dim)


def _prod(input: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    x = input.movedim(dim, -1)
    while (size := x.shape[-1]) > 1:
        x = _Stored.apply(x)
        x = x[..., size // 2 :] * F.pad(x[..., : size // 2], (0, size % 2), value=1)
    return x.movedim(-1, dim) if keepdim else x[..., 0]


def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor | None:
    if training:
        return None
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    y = (x.movedim(1, -1) - mean) * scale
    return (y if bias is None else y + bias).movedim(-1, 1)


def _convolution(
    convolve: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    *args: Any,
    **options: Any,
) -> Tensor | None:
    """On a small map, one product with the matrix that the convolution makes of the identity."""
    size = prod(input.shape[1:])
    if input.dim() != weight.dim() or size > _WIDEST_CONVOLUTION:
        return None
    identity = torch.eye(size, dtype=input.dtype).view(size, *input.shape[1:])
    matrix = convolve(identity, weight, None, *args, **options)
    y = input.flatten(1) @ matrix.flatten(1)
    y = y if bias is None else y + bias[:, None].expand(-1, prod(matrix.shape[2:])).flatten()
    return y.view(-1, *matrix.shape[1:])


def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    return F.linear((input1[..., None] * input2[..., None, :]).flatten(-2), weight.flatten(1), bias)


def _attention(query: Tensor, key: Tensor, value: Tensor, *, scale: float | None = None) -> Tensor:
    return (query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)).softmax(-1) @ value


_REWRITES: dict[Any, Callable[..., Tensor | None]] = {
    **dict.fromkeys([torch.cumprod, Tensor.cumprod], _cumprod),
    **dict.fromkeys([torch.prod, Tensor.prod], _prod),
    **{convolve: partial(_convolution, convolve) for convolve in (F.conv1d, F.conv2d)},
    F.batch_norm: _batch_norm,
    F.bilinear: _bilinear,
    F.scaled_dot_product_attention: _attention,
}


def rewritten(function: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """The function's result, if it has a rewrite that takes these arguments."""
    if function not in _REWRITES:
        return None
    try:
        first = signature(_REWRITES[function]).bind(*args, **kwargs).args[0]
    except TypeError:
        return None
    usual = first.is_floating_point() and first.dim() and first.numel()
    return _REWRITES[function](*args, **kwargs) if usual else None
