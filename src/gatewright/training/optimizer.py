"""One update of the weights: clipping, then SGD, Adam or AdamW.

This calls torch's fused kernels itself, because importing torch.optim costs over a second.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from gatewright.models.parts import is_table
from gatewright.training.settings import Settings

_BETA1, _EPSILON = 0.9, 1e-8


class Optimizer:
    """Takes dense gradients, and sparse ones that hold a few rows of a table."""

    def __init__(self, parameters: Mapping[str, Tensor], settings: Settings) -> None:
        self.parameters = {name: weight for name, weight in parameters.items() if weight.requires_grad}
        self.settings = settings
        device = next(iter(parameters.values())).device
        self.state: dict[str, Tensor] = {"updates": torch.zeros((), device=device)}
        """All that must be saved for an exact resume. Restore it in place."""
        if settings.optimizer != "sgd":
            for name, weight in self.parameters.items():
                self.state[f"mean.{name}"] = torch.zeros_like(weight)
                self.state[f"square.{name}"] = torch.zeros_like(weight)
        self._zeros: dict[str, Tensor] = {}
        _keep_freed_memory()

    @torch.no_grad()
    def step(self, rate: float) -> float:
        """Use up the gradients and return their norm. If it is not finite, no weight changes."""
        gradients = {}
        for name, weight in self.parameters.items():
            if weight.grad is not None:
                gradients[name] = _rows_and_values(weight.grad)
                weight.grad = None
        squares = [values.view(-1) @ values.view(-1) for _, values in gradients.values()]
        norm = math.sqrt(sum(torch.stack(squares).tolist())) if squares else 0.0
        if not math.isfinite(norm):
            return norm
        shrink = max(1.0, norm / self.settings.clip) if self.settings.clip else 1.0
        self.state["updates"] += 1
        update = self._sgd if self.settings.optimizer == "sgd" else self._adam
        for name, (rows, values) in gradients.items():
            weight = self.parameters[name]
            # Biases and gains do not decay.
            decay = self.settings.weight_decay if weight.dim() > 1 else None
            # A faster embedding decays no faster.
            factor = (self.settings.embedding_rate if name.endswith("embedding") else None) or 1.0
            update(name, rows, values, rate * factor, shrink, (decay or 0.0) / factor)
            torch.autograd.graph.increment_version(weight)
        return norm

    def _sgd(
        self, name: str, rows: Tensor | None, values: Tensor, rate: float, shrink: float, decay: float
    ) -> None:
        weight = self.parameters[name]
        if decay:
            weight.mul_(1 - rate * decay)
        if rows is None:
            weight.add_(values, alpha=-rate / shrink)
        else:
            weight.index_add_(0, rows, values * (-rate / shrink))

    def _adam(
        self, name: str, rows: Tensor | None, values: Tensor, rate: float, shrink: float, decay: float
    ) -> None:
        whole = [self.parameters[name], self.state[f"mean.{name}"], self.state[f"square.{name}"]]
        if rows is None and self.settings.sparse and is_table(name):
            # On a GPU, and among several ranks, a table's gradient is dense.
            used = values.any(1).nonzero()[:, 0]
            if len(used) < len(values):
                rows, values = used, values[used]
        if rows is None:
            self._fused_adam(whole, values, rate, shrink, decay)
        elif self.settings.sparse:
            parts = [table.index_select(0, rows) for table in whole]
            self._fused_adam(parts, values, rate, shrink, decay)
            for table, part in zip(whole, parts, strict=True):
                table.index_copy_(0, rows, part)
        else:
            # A kept table of zeros spares allocating and clearing a whole gradient at every step.
            if name not in self._zeros:
                self._zeros[name] = torch.zeros_like(whole[0])
            self._fused_adam(whole, self._zeros[name].index_copy_(0, rows, values), rate, shrink, decay)
            self._zeros[name].index_fill_(0, rows, 0)

    def _fused_adam(
        self, tensors: list[Tensor], gradient: Tensor, rate: float, shrink: float, decay: float
    ) -> None:
        weight, mean, square = tensors
        if shrink > 1 and not gradient.is_cpu:  # not every device's kernel takes a scale
            gradient, shrink = gradient.div_(shrink), 1.0
        kernel = torch._fused_adamw_ if self.settings.optimizer == "adamw" else torch._fused_adam_
        kernel(
            *([weight], [gradient], [mean], [square], [], [self.state["updates"]]),
            lr=rate,
            beta1=_BETA1,
            beta2=self.settings.beta2,
            weight_decay=decay,
            eps=_EPSILON,
            amsgrad=False,
            maximize=False,
            grad_scale=gradient.new_tensor(shrink) if shrink > 1 else None,
        )


def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, so each step would fault its gradients' pages in again.

    Once it has seen a large block freed, of 32 MB at most, it keeps twice that size for reuse.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def _rows_and_values(gradient: Tensor) -> tuple[Tensor | None, Tensor]:
    """The distinct rows that a sparse gradient touches, with their sums. A dense one has None for rows."""
    if not gradient.is_sparse:
        return None, gradient.contiguous()
    rows, places = gradient._indices()[0].unique(return_inverse=True)
    values = gradient._values()
    return rows, values.new_zeros(len(rows), *values.shape[1:]).index_add_(0, places, values)
