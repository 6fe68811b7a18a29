"""Runs the built-in `lstm` and `gru` on cuDNN, at the precision that their own equations would have."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gatewright.compiler import Tensors, backends
from gatewright.compiler.scanner import is_transformed
from gatewright.compiler.trace import has_hooks
from gatewright.layers import race

_MODES = {cell: mode for mode, cell in race.CELLS.items()}


def takes(cell: Any, x: Tensor) -> bool:
    """Whether cuDNN has this cell's equations, and is the faster route for an `x` that suits it."""
    return knows(cell) and race.cudnn_is_faster(_MODES[type(cell)], x, cell.hidden_size, _precision())


def knows(cell: Any) -> bool:
    """Whether a cell is the built-in `lstm` or `gru`, with no projection and nothing added."""
    if type(cell) not in _MODES:
        return False
    parts = [type(part) for part in cell.modules() if type(part) is not nn.Identity]
    return parts[1:] == [nn.Linear] * 2 and "forward" not in vars(cell) and not has_hooks(cell)


def suits(x: Tensor) -> bool:
    """Whether both cuDNN and our kernels could take this input."""
    return _has_cudnn(x) and x.dtype == torch.float32 and x.numel() > 0 and not is_transformed()


def scan(
    cell: Any, x: Tensor, state: Tensors, reverse: bool, stand_ins: Mapping[str, Tensor] | None
) -> tuple[Tensors, Tensors]:
    weights = dict(cell.named_parameters(remove_duplicate=False)) | dict(stand_ins or {})
    bias, inner = weights["wx.bias"], weights.get("inner_bias", x.new_empty(0))
    pieces = [weights["wx.weight"], weights["wh.weight"], bias, bias.new_zeros(len(bias) - len(inner)), inner]
    # In cuDNN's own order and in one memory, so that it need not copy them or warn.
    flat = torch.cat([piece.flatten() for piece in pieces])
    y, *last = _AtPrecision.apply(partial(_layer, len(bias)), x.flip(0) if reverse else x, flat, *state)
    return (y.flip(0) if reverse else y,), tuple(last)


def _has_cudnn(x: Tensor) -> bool:
    return x.is_cuda and torch.backends.cudnn.is_acceptable(x)


def _precision() -> str:
    return "tf32" if backends.precision(None) == backends.TF32 else "ieee"


def _layer(gates: int, x: Tensor, flat: Tensor, *state: Tensor) -> Tensors:
    wx, wh, *biases = flat.split([gates * x.shape[-1], gates * state[0].shape[-1], gates, gates])
    weights, first = [wx.view(gates, -1), wh.view(gates, -1), *biases], [s[None].contiguous() for s in state]
    # One layer with biases: no dropout, one direction, time first.
    options = (True, 1, 0.0, torch.is_grad_enabled(), False, False)
    y, *last = (
        torch.lstm(x, first, weights, *options) if first[1:] else torch.gru(x, first[0], weights, *options)
    )
    return y, *(tensor[0] for tensor in last)


class _AtPrecision(torch.autograd.Function):
    """cuDNN's precision is a global setting, which its backward pass reads too. It has no second gradient."""

    @staticmethod
    def forward(ctx: Any, function: Any, *tensors: Tensor) -> Tensors:
        ctx.function, ctx.precision = function, _precision()
        ctx.leaves = [
            t.detach().requires_grad_(need) for t, need in zip(tensors, ctx.needs_input_grad[1:], strict=True)
        ]
        with race.cudnn_at(ctx.precision), torch.set_grad_enabled(any(ctx.needs_input_grad)):
            ctx.results = function(*ctx.leaves)
        ctx.save_for_backward(*tensors)
        return tuple(result.detach() for result in ctx.results)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        tensors, leaves, results, again = ctx.saved_tensors, ctx.leaves, ctx.results, torch.is_grad_enabled()
        if again:
            leaves = [tensor.view_as(tensor) for tensor in tensors]
            with race.overriding(torch.backends.cudnn, "enabled", False):
                results = ctx.function(*leaves)
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        with race.cudnn_at(ctx.precision):
            found = iter(
                torch.autograd.grad(results, wanted, upstream, retain_graph=True, create_graph=again)
            )
        return None, *(next(found) if leaf.requires_grad else None for leaf in leaves)
