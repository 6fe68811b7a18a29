"""The part of a step that torch runs, once a call: work on weights alone, and on their summed gradients."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gatewright.compiler.record import Call, View, substitute
from gatewright.errors import CompileError

Slots = dict[int, Tensor]


def tensor_of(view: View, slots: Slots) -> Tensor:
    base = slots[view.slot]
    if view.reading:
        offset = int(base.storage_offset()) * base.itemsize // view.dtype.itemsize + view.offset
        tensor = base.new_empty(0, dtype=view.dtype)
        tensor.set_(base.untyped_storage(), offset, view.shape, view.strides)
        tensor = tensor.conj() if view.reading[0] else tensor
        return torch._neg_view(tensor) if view.reading[1] else tensor
    if base.shape == view.shape and base.stride() == view.strides and not view.offset:
        return base
    return base.as_strided(view.shape, view.strides, base.storage_offset() + view.offset)


def replay(calls: Sequence[Call], slots: Slots) -> None:
    for call in calls:
        args, kwargs = substitute((call.args, call.kwargs), View, lambda view: tensor_of(view, slots))
        result = call.function(*args, **kwargs)
        if not call.mutates:
            results = result if isinstance(result, tuple | list) else (result,)
            for view, tensor in zip(call.results, results, strict=True):
                if view:
                    slots[view.slot] = _as_traced(tensor, view, call)


def _as_traced(tensor: Tensor, view: View, call: Call) -> Tensor:
    """Kernels read a result by its address, so it must lie as it did in the trace."""
    if tensor.shape != view.shape:
        raise CompileError(f'`{call.name}` has changed its shape {call.line}. Use backend="eager"')
    if tensor.stride() == view.strides and tensor.dtype == view.dtype:
        return tensor
    return tensor.new_empty_strided(view.shape, view.strides, dtype=view.dtype).copy_(tensor)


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
