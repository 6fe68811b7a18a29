"""Tensors on their way into and out of a kernel."""

from collections.abc import Iterable

from torch import Tensor

from gatewright.compiler.lower import DTYPES, Port
from gatewright.errors import InputError


def for_kernel(tensor: Tensor, port: Port) -> Tensor:
    dtype = DTYPES[port.kernel_dtype]
    if tensor.dtype != dtype or tensor.is_neg():
        tensor = tensor.to(dtype).resolve_neg()
    return tensor if tensor.stride(-1) == 1 or port.width == 1 else tensor.contiguous()


def for_caller(tensor: Tensor, port: Port) -> Tensor:
    return tensor if tensor.dtype == port.dtype else tensor.to(port.dtype)


def addresses(by_row: Iterable[Tensor], whole: Iterable[Tensor]) -> list[int]:
    """Each tensor's address and, for those that are read by row, its strides but the last."""
    numbers: list[int] = []
    for tensor in by_row:
        numbers.append(tensor.data_ptr() or _no_memory())
        numbers += tensor.stride()[:-1]
    return numbers + [tensor.data_ptr() or _no_memory() for tensor in whole]


def _no_memory() -> int:
    raise InputError("a weight or an input has no memory behind it")
