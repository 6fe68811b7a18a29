"""Checks on the memory behind tensors. Native code, torch's included, trusts a tensor's shape."""

from collections.abc import Iterable
from functools import cache

import torch
from torch import Tensor

from gatewright.devices import CPU, memory_of
from gatewright.errors import InputError

_ALWAYS_FITS = 1 << 26


def check_backed(tensors: Iterable[Tensor], name: str = "a weight or an input") -> None:
    """Refuses a tensor whose storage was freed or shrunk, as sharded and offloaded training do."""
    if torch.compiler.is_dynamo_compiling():  # Its tensors have no storage.
        return
    for tensor in tensors:
        try:
            held = tensor.untyped_storage().nbytes()
            if tensor.is_contiguous():
                size = tensor.nbytes
            else:
                size = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)) + 1
                size *= tensor.itemsize
        except RuntimeError:  # It is sparse, or a wrapper: no kernel takes it.
            continue
        if size and held < size + tensor.storage_offset() * tensor.itemsize:
            raise InputError(f"the storage of {name} has been freed or shrunk: restore it before the call")


def plain(tensor: Tensor) -> Tensor:
    """The same values, as contiguous memory that holds them just as they are."""
    if tensor.is_contiguous() and not (tensor.is_neg() or tensor.is_conj()):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def whole(tensor: Tensor) -> Tensor:
    """All the memory of a tensor from outside the step, since the step's views count from its start."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def check_fits(size: int, what: str, remedy: str) -> None:
    """The system grants memory that it does not have, and kills the process that then uses it."""
    if size > _ALWAYS_FITS and size > _memory():
        sizes = f"{size / 1e9:,.1f} GB or more, and there are {_memory() / 1e9:,.1f} GB"
        raise InputError(f"{what} would take {sizes}: {remedy}")


@cache
def _memory() -> float:
    return memory_of(CPU)
