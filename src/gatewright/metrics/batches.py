"""Running a transformer over many texts with little padding."""

import platform
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

Ids = tuple[int, ...]

# Enough rows for a product to run at full speed, and few enough to stay in cache and differ little in length.
_BATCH_TOKENS = {"cpu": 512}
_ACCELERATOR_BATCH_TOKENS = 16384


def by_length(lengths: Sequence[int], device: torch.device) -> Iterator[list[int]]:
    """Batches of indices, longest texts first."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    budget, start = _BATCH_TOKENS.get(device.type, _ACCELERATOR_BATCH_TOKENS), 0
    while start < len(order):
        count = max(1, budget // lengths[order[start]])
        yield order[start : start + count]
        start += count


def padded(rows: Iterable[Sequence[int]], device: torch.device, filler: int = 0) -> Tensor:
    """The rows as one tensor, filled up on the right."""
    tensors = [torch.tensor(row) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=filler).to(device)


def place(model: torch.nn.Module, device: torch.device) -> None:
    """Move a model to its device. On x86 its products go to oneDNN, which beats torch's own on AMD."""
    model.to(device)
    on_x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    if on_x86 and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled:
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _OneDnnLinear


class _OneDnnLinear(torch.nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
