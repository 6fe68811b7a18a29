"""The reference: a Python loop over a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import Module

Tensors = tuple[Tensor, ...]


class Step(Protocol):
    """Gives a module's outputs and new state for one step. It is hashable, and equal steps do the same."""

    def __call__(
        self, module: Any, inputs: Mapping[str, Tensor], state: Tensors, /
    ) -> tuple[Tensors, Tensors]: ...


@dataclass(frozen=True)
class Visits:
    """The positions that a scan over rows of unequal lengths visits, step by step, longest row first."""

    order: Tensor
    counts: list[int]
    times: Tensor
    rows: Tensor

    @staticmethod
    def of(lengths: Tensor, reverse: bool) -> "Visits":
        lengths, order = lengths.sort(descending=True, stable=True)
        active = torch.arange(max(lengths.tolist(), default=0))[:, None] < lengths
        steps, places = active.nonzero(as_tuple=True)
        times = lengths[places] - 1 - steps if reverse else steps
        return Visits(order, active.sum(1).tolist(), times, order[places])

    def scatter(self, values: Tensor, steps: int) -> Tensor:
        """Values in visiting order, as (steps, batch, width) with zeros in the padding."""
        padded = values.new_zeros(steps, len(self.order), values.shape[-1])
        return padded.index_put((self.times, self.rows), values)


def scan(
    module: Module,
    step: Step,
    inputs: Mapping[str, Tensor],
    state: Tensors,
    lengths: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensors, Tensors]:
    """Run `step` over inputs of (steps, batch, width). Returns every step's outputs and the last state."""
    steps, batch = next(iter(inputs.values())).shape[:2]
    if lengths is not None or not steps * batch:
        lengths = torch.zeros(batch, dtype=torch.long) if lengths is None else lengths
        return _ragged_scan(module, step, inputs, state, Visits.of(lengths, reverse), steps)
    direction = -1 if reverse else 1
    history = []
    for values in list(zip(*(tensor.unbind() for tensor in inputs.values()), strict=True))[::direction]:
        outputs, state = step(module, dict(zip(inputs, values, strict=True)), state)
        history.append(outputs)
    return tuple(torch.stack(column) for column in zip(*history[::direction], strict=True)), state


def _ragged_scan(
    module: Module, step: Step, inputs: Mapping[str, Tensor], state: Tensors, visits: Visits, steps: int
) -> tuple[Tensors, Tensors]:
    counts = visits.counts or [0]  # A step on no rows still tells the outputs' widths.
    packed = [tensor[visits.times, visits.rows].split(counts) for tensor in inputs.values()]
    state = tuple(tensor[visits.order] for tensor in state)
    history = []
    for count, *values in zip(counts, *packed, strict=True):
        outputs, new = step(module, dict(zip(inputs, values, strict=True)), tuple(s[:count] for s in state))
        state = tuple(torch.cat([head, old[count:]]) for head, old in zip(new, state, strict=True))
        history.append(outputs)
    restore = visits.order.argsort()
    padded = tuple(visits.scatter(torch.cat(column), steps) for column in zip(*history, strict=True))
    return padded, tuple(tensor[restore] for tensor in state)
