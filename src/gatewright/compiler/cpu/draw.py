"""Draws from a softmax in one native call. In NumPy this took a third of a small model's time for a token."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from gatewright.compiler.cpu import jit
from gatewright.compiler.cpu.builder import Module, Value, Variable, vector
from gatewright.compiler.cpu.maths import OPERATIONS
from gatewright.compiler.cpu.target import target


def draw(logits: Any, scale: float, uniform: float) -> int:
    """The first index at which the running sum of softmax(scale * logits) passes `uniform`.

    It overwrites the logits, a contiguous float32 vector. -1 means that their largest is not finite.
    """
    if logits.dtype.char != "f":
        raise TypeError(f"logits must be float32, not {logits.dtype}")
    return _native()(ctypes.byref(ctypes.c_char.from_buffer(logits)), logits.size, scale, uniform)


@cache
def _native() -> Callable[..., int]:
    host = target()
    address = jit.load("draw", host, lambda: _write(host.lanes("f32")), {})("draw")
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_float, ctypes.c_double)(
        address
    )


def _write(lanes: int) -> Module:
    module = Module()
    code = module.function("draw", "ptr i64 float double")
    logits, size, scale, uniform = code.parameters

    def load(index: Value, width: int) -> Value:
        return (logits + 4 * index).load(vector(width, "float"))

    def summed(weights: Value) -> Value:
        return weights.fold(OPERATIONS["add"]).convert("fpext", "double")

    top = Variable(code.value(float("-inf"), vector(lanes, "float")))
    for index, width in code.vectors(size, lanes):
        top.set(top.get().max(load(index, width).splat(lanes)))
    largest = top.get().fold(Value.max)
    total = Variable(code.value(0, vector(1, "double")))
    for index, width in code.vectors(size, lanes):
        weights = OPERATIONS["exp"]((load(index, width) - largest.splat(width)) * scale.splat(width))
        (logits + 4 * index).store(weights)
        total.set(total.get() + summed(weights))
    left, position, chosen = (
        Variable(uniform.splat(1) * total.get()),
        Variable(code.value(0)),
        Variable(code.value(-1)),
    )
    with code.when((total.get() > 0).only()):  # A NaN or an infinity has made it NaN.
        skipping = Variable(code.value(1, "i1"))
        with code.repeat(lambda: skipping.get() & (position.get() + lanes <= size)):
            rest = left.get() - summed(load(position.get(), lanes))
            skipping.set((rest >= 0).only())
            with code.when(skipping.get()):
                left.set(rest)
                position.set(position.get() + lanes)
        with code.repeat(lambda: (position.get() < size) & (left.get() >= 0).only()):
            left.set(left.get() - summed(load(position.get(), 1)))
            position.set(position.get() + 1)
        # Rounding may carry the search past the last token that has any weight.
        chosen.set((position.get() - 1).max(0))
        with code.repeat(lambda: (chosen.get() > 0) & load(chosen.get(), 1).eq(0).only()):
            chosen.set(chosen.get() - 1)
    code.result = chosen.get()
    return module
