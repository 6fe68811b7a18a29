"""Tensors on their way into and out of a kernel."""

from collections.abc import Iterable
from math import prod

import numpy as np
import torch
from torch import Tensor

from gatewright.compiler.cpu.builder import SIZES
from gatewright.compiler.cpu.launch import pool
from gatewright.compiler.cpu.memory import LINE
from gatewright.compiler.lower import ARRAY_DTYPES, DTYPES, Port
from gatewright.errors import InputError

_LEAST_POOLED_BYTES = 256 << 10
_EMPTY = {name: torch.from_numpy(np.empty(0, dtype)) for name, dtype in ARRAY_DTYPES.items()}


def for_kernel(tensor: Tensor, port: Port) -> Tensor:
    dtype = DTYPES[port.kernel_dtype]
    if tensor.dtype != dtype or tensor.is_neg():
        tensor = tensor.to(dtype).resolve_neg()
    return tensor if tensor.stride(-1) == 1 or port.width == 1 else tensor.contiguous()


def for_caller(tensor: Tensor, port: Port) -> Tensor:
    return tensor if tensor.dtype == port.dtype else tensor.to(port.dtype)


def new(shape: tuple[int, ...], dtype: str) -> Tensor:
    size = prod(shape) * SIZES[dtype]
    if size < _LEAST_POOLED_BYTES:
        return _EMPTY[dtype].new_empty(shape)
    return torch.from_numpy(pool.lend(size).view(ARRAY_DTYPES[dtype]).reshape(shape))


def new_tape(size: int) -> Tensor:
    """With room for a vector that is loaded across its end."""
    return new(((size + LINE) // SIZES["f32"],), "f32")


def addresses(by_row: Iterable[Tensor], whole: Iterable[Tensor]) -> list[int]:
    """Each tensor's address and, for those that are read by row, its strides but the last."""
    numbers: list[int] = []
    for tensor in by_row:
        numbers.append(tensor.data_ptr() or _no_memory())
        numbers += tensor.stride()[:-1]
    return numbers + [tensor.data_ptr() or _no_memory() for tensor in whole]


def _no_memory() -> int:
    raise InputError("a weight or an input has no memory behind it")
