"""The part of a step that torch runs, once a call: work on weights alone, and on their summed gradients."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gatewright.compiler.record import Call, View, substitute

Slots = dict[int, Tensor]


def tensor_of(view: View, slots: Slots) -> Tensor:
    base = slots[view.slot]
    if base.shape == view.shape and base.stride() == view.strides and not view.offset:
        return base
    return base.as_strided(view.shape, view.strides, base.storage_offset() + view.offset)


def replay(calls: Sequence[Call], slots: Slots) -> None:
    for call in calls:
        args, kwargs = substitute((call.args, call.kwargs), View, lambda view: tensor_of(view, slots))
        result = call.function(*args, **kwargs)
        if not call.mutates:
            results = result if isinstance(result, tuple | list) else (result,)
            slots.update(
                (view.slot, tensor) for view, tensor in zip(call.results, results, strict=True) if view
            )


def moved(calls: Sequence[Call], device: torch.device) -> list[Call]:
    """The calls, which were recorded on the CPU, with their new tensors on `device`."""
    return [
        call._replace(kwargs=call.kwargs | {"device": device}) if "device" in call.kwargs else call
        for call in calls
    ]


def needed(calls: Sequence[Call], slots: Iterable[int]) -> tuple[list[Call], set[int]]:
    """The calls that `slots` depend on, and every slot that is involved."""
    wanted = set(slots)
    kept = []
    for call in reversed(calls):
        if any(view and view.slot in wanted for view in call.results):
            wanted.update(view.slot for view in call.views)
            kept.append(call)
    return kept[::-1], wanted
