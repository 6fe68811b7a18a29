"""Refuses a run that would not fit in memory, before it starts."""

from collections.abc import Mapping
from typing import Any

import torch

from gatewright.devices import CPU, memory_of
from gatewright.errors import InputError
from gatewright.models.limits import MOST_TENSORS, MOST_WEIGHTS
from gatewright.models.size import Quota, require_room

# Weights, gradients, two moments, the average and the best weights.
_TRAINED_COPIES = 6
# A checkpoint has all those but the gradients, and is held twice as it is laid out.
_SAVED_COPIES = 10
_REMEDY = "Lower --hidden, --layers, --batch or --vocabulary."


def require_memory(weights: float, activations: float, device: torch.device = CPU) -> None:
    """Both are counts of numbers, and a step's `activations` are one rank's."""
    needs = {CPU: 4 * _SAVED_COPIES * weights}
    needs[device] = needs.get(device, 0) + 4 * (_TRAINED_COPIES * weights + activations)
    require_room(weights, needs, "train", _REMEDY)


def recurrent_weights(settings: Mapping[str, Any]) -> int:
    """At least those of the layers that the user has sized, which is known before any text is read."""
    return 4 * (2 * settings.get("layers", 1) - 1) * settings.get("hidden", 0) ** 2


def new_weights() -> Quota:
    """The context in which to build a network. It catches what a cell's options add to the estimates."""
    numbers = int(min(MOST_WEIGHTS, memory_of(CPU) / (4 * _SAVED_COPIES)))
    refusal = InputError(
        f"This model has over {numbers:,} weights or {MOST_TENSORS:,} tensors, too many to train here. "
        "Lower --hidden, --layers or the cell's options."
    )
    return Quota(numbers, MOST_TENSORS, refusal)
