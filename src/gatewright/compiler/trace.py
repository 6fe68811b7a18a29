"""From a module's step to its lowered form, checking that one trace holds for every batch."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from gatewright.compiler.backing import check_backed
from gatewright.compiler.eager import Step
from gatewright.compiler.record import AUTOGRAD, Call, Recording, View, record
from gatewright.compiler.watch import Watch, rebind
from gatewright.errors import CompileError, GatewrightError

_PRIMES = (7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Trace(NamedTuple):
    recording: Recording
    template: Module
    """The module as it was traced, with an empty placeholder for each tensor."""
    placeholders: list[Tensor]


def trace(
    watch: Watch,
    tensors: Sequence[Tensor],
    step: Step,
    inputs: Mapping[str, Tensor],
    state: Sequence[Tensor],
    differentiate: bool,
    state_fill: float = 0.5,
) -> Trace:
    """Works on copies, in a thread that has none of the caller's modes, such as no_grad or autocast."""

    def copy(tensor: Tensor) -> Tensor:
        plain = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return plain.requires_grad_(differentiate and tensor.requires_grad)

    def example(tensor: Tensor, rows: int, fill: float, gradient: bool) -> Tensor:
        values = torch.full(
            (rows, tensor.shape[-1]), fill if tensor.is_floating_point() else 1, dtype=tensor.dtype
        )
        return values.requires_grad_(differentiate and gradient)

    def run() -> Trace:
        copies = list(map(copy, tensors))
        module = watch.rebound(copies)
        if has_hooks(module):
            raise CompileError("it has hooks, which must run at every step")

        def once(rows: int) -> Recording:
            given = {
                name: example(tensor, rows, 0.5, tensor.requires_grad) for name, tensor in inputs.items()
            }
            carried = [example(tensor, rows, state_fill, tensor.is_floating_point()) for tensor in state]
            return record(module, copies, step, given, carried, differentiate)

        before = Watch(module)
        # No other size may be mistaken for the batch's.
        sizes = prod({size for tensor in tensors for size in tensor.shape if size})
        sizes *= prod(tensor.shape[-1] or 1 for tensor in (*inputs.values(), *state))
        recording = once(next(prime for prime in _PRIMES if sizes % prime))
        if not before.unchanged():
            raise CompileError("it changes an attribute or a global as it runs")
        _compare(recording, once(2))
        placeholders = [torch.empty(0) for _ in copies]
        return Trace(recording, rebind(module, copies, placeholders), placeholders)

    check_backed(tensors)
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        except GatewrightError:
            raise
        except Exception as error:
            raise CompileError(
                f"tracing it raised {type(error).__name__}: {error}".splitlines()[0]
            ) from error


def has_hooks(module: Module) -> bool:
    return any(getattr(part, hooks) for part in module.modules() for hooks in _HOOKS)


def _compare(first: Recording, second: Recording) -> None:
    def numbers(recording: Recording, call: Call) -> str:
        """A call's Python numbers and captured values; its shapes, which are lists, may differ."""
        plain = [arg for arg in (*call.args, *call.kwargs.values()) if not isinstance(arg, list | View)]
        if torch.Tag.pointwise not in call.function.tags and "full" not in call.name:
            plain = [arg for arg in plain if not isinstance(arg, int)]  # Sizes, most likely.
        captured = [recording.memory[view.slot] for view in call.views if view.slot in recording.captured]
        return repr((call.function, plain, [tensor.flatten()[:64].tolist() for tensor in captured]))

    # Whether an operation must copy its argument may depend on the sizes.
    calls = [
        [call for call in one.forward + one.backward if call.name != "clone" and call.line != AUTOGRAD]
        for one in (first, second)
    ]
    for mine, other in zip(*calls, strict=False):
        if numbers(first, mine) != numbers(second, other):
            raise CompileError(
                f"`{mine.name}` depends on the batch size or differs from call to call {mine.line}"
            )
    if len(calls[0]) != len(calls[1]):
        raise CompileError("its operations depend on the batch size or differ from call to call")
