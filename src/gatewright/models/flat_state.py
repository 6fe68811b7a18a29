"""A layer's state as a traced step takes it: tensors of (batch, width) that go cell by cell."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gatewright.compiler import Tensors
from gatewright.layers import as_tuple


def initial(recurrent: Any, like: Tensor) -> Tensors:
    """`like` gives the batch size, the dtype and the device."""
    return tuple(part for cell in recurrent.cells for part in cell.initial_state(like))


def cell_by_cell(state: Tensor | Sequence[Tensor]) -> Tensors:
    """From a state as a layer returns it."""
    return tuple(part for cell in zip(*as_tuple(state), strict=True) for part in cell)


def stacked(recurrent: Any, state: Tensors) -> Tensors:
    """To a state as the layer takes it."""
    count = len(state) // len(recurrent.cells)
    return tuple(torch.stack(state[index::count]) for index in range(count))
