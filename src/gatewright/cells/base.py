"""The base class of every cell."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Cell(torch.nn.Module):
    """One step of a recurrent network, for a batch.

    Name the states in `state` and write `forward(x, *state)`, returning the new state as a tuple. Every
    tensor is (batch, width). All the rest is optional. A constructor that has a parameter called `layer`
    (counted from 0) or `num_layers` is told its place in the stack.
    """

    state: tuple[str, ...] = ("h",)
    """The states, in the order that `forward` takes and returns them."""

    output: str | None = None
    """The output's name; by default the first state. If it is no state, `forward` returns it first."""

    inputs: tuple[str, ...] = ()
    """Further per-step inputs: keywords of the layer's call, handed on to `forward` when they are given."""

    below: tuple[str, ...] = ()
    """States of the layer below, at the same step. Upper layers get `c` as the keyword `c_below`."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size

    def state_sizes(self) -> Sequence[int]:
        """The width of each state."""
        return [self.hidden_size] * len(self.state)

    def initial_state(self, x: Tensor) -> Sequence[Tensor]:
        """The state before the first step and after a reset. `x` gives only batch size, dtype and device."""
        return [x.new_zeros(x.shape[0], size) for size in self.state_sizes()]

    @property
    def output_size(self) -> int:
        """The width of the output."""
        sizes = dict(zip(self.state, self.state_sizes(), strict=True))
        return sizes.get(self.output or self.state[0], self.hidden_size)
