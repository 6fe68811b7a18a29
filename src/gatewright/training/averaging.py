"""The running mean of the weights over the end of a run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

EVERY = 4  # steps between updates; neighbouring steps add little and each update reads every weight


class Average:
    """A mean of the weights that can stand in for them."""

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        self.parameters = {name: weight for name, weight in parameters.items() if weight.requires_grad}
        self.state = {f"mean.{name}": torch.zeros_like(weight) for name, weight in self.parameters.items()}
        self.state["count"] = torch.zeros((), dtype=torch.int64)

    @torch.no_grad()
    def update(self) -> None:
        """Add the present weights to the mean."""
        self.state["count"] += 1
        for name, weight in self.parameters.items():
            self.state[f"mean.{name}"].lerp_(weight, 1 / int(self.state["count"]))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Inside the block the network has the mean for its weights, if there is one yet."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        if self.state["count"]:
            for name, weight in self.parameters.items():
                held = weight.clone()
                weight.copy_(self.state[f"mean.{name}"])
                self.state[f"mean.{name}"].copy_(held)
