"""Refuses a model that is too large, before it takes the memory."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gatewright.devices import memory_of
from gatewright.errors import InputError
from gatewright.models.limits import MOST_WEIGHTS

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


def require_room(weights: float, needs: Mapping[torch.device, float], purpose: str, remedy: str) -> None:
    """Refuse more weights than the limit, or more bytes than a device has."""
    for device, needed in needs.items():
        if needed > (have := memory_of(device)):
            owner = "the machine" if device.type == "cpu" else device
            raise InputError(
                f"This model needs about {needed / 1e9:,.1f} GB to {purpose} and {owner} has "
                f"{have / 1e9:,.1f}. {remedy}"
            )
    if weights > MOST_WEIGHTS:
        raise InputError(f"This model has about {weights:,.0f} weights, over the limit of {MOST_WEIGHTS:,}.")


class Quota(TorchFunctionMode):
    """Raises `refusal` in place of the new tensor that would exceed so many numbers, or so many tensors.

    A cell's options can ask for any size, and only its constructor knows what they mean.
    """

    def __init__(self, numbers: float, tensors: float, refusal: Exception) -> None:
        super().__init__()
        self.numbers, self.tensors, self.refusal = numbers, tensors, refusal

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            shape = kwargs.get("size", args[0] if args and isinstance(args[0], Sequence) else args)
            self.numbers -= abs(math.prod(shape))
            self.tensors -= 1
            if self.numbers < 0 or self.tensors < 0:
                raise self.refusal
        return func(*args, **kwargs)
