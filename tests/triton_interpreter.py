"""Runs the GPU back end on CPU tensors, in Triton's interpreter.

The interpreter runs programs one after another, which would hang a team at its first meeting. Here each
program has a thread, and runs as far ahead of its team as the meetings allow. With new memory full of NaN,
that exposes a missing meeting. What it cannot show is a race between the threads of one program.
"""

import contextlib
import threading
from collections import deque
from types import SimpleNamespace

import numpy as np
import scipy.special
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from gatewright.compiler import backends
from gatewright.compiler.cuda import equip, helpers
from gatewright.compiler.cuda.gpu import define

_BUILDER = interpreter.interpreter_builder
_LIBRARY = {
    **{name: getattr(np, name) for name in ("sqrt", "floor", "trunc", "rint", "fmod", "sin", "cos")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh")},
    "atan": np.arctan,
    "div_rn": np.divide,
    "erf": scipy.special.erf,
}
_MOST_IDLE_TURNS = 1000


def _from_numpy(function):
    def call(*tensors):
        assert len({tensor.dtype for tensor in tensors}) == 1, "libdevice does not promote"
        like = sum(tensors[1:], tensors[0])
        data = function(*(tensor.handle.data for tensor in tensors)).astype(like.handle.data.dtype)
        return tl.tensor(interpreter.TensorHandle(data, like.dtype), like.type)

    return call


class _Turns:
    """Lets one program run at a time, until it ends or finds that it must wait."""

    def __init__(self, kernel, programs, arguments):
        self.kernel, self.arguments = kernel, arguments
        self.queue = deque((program, threading.Semaphore(0)) for program in programs)
        self.idle, self.error = 0, None

    def run(self):
        threads = [threading.Thread(target=self._program, args=entry) for entry in self.queue]
        for thread in threads:
            thread.start()
        self.queue[0][1].release()
        for thread in threads:
            thread.join()
        if self.error:
            raise self.error

    def give_way(self):
        program, turn = self.queue[0]
        self.idle += 1
        assert self.idle < _MOST_IDLE_TURNS and not self.error, "the team is deadlocked"
        self.queue.rotate(-1)
        self.queue[0][1].release()
        turn.acquire()
        _BUILDER.set_grid_idx(*program)

    def _program(self, program, turn):
        turn.acquire()
        try:
            _BUILDER.set_grid_idx(*program)
            with np.errstate(all="ignore"):
                self.kernel(*self.arguments)
        except Exception as error:
            self.error = self.error or error
        self.queue.popleft()
        if self.queue:
            self.queue[0][1].release()


class InterpretedGpu:
    """Stands in for `Gpu`. `functions` keeps what was loaded, for compiling ahead of time."""

    name = "interpreter"
    device = torch.device("cpu")

    def __init__(self, processors=4, shared_bytes=227 << 10, cache_bytes=50 << 20):
        self.processors, self.shared_bytes, self.cache_bytes = processors, shared_bytes, cache_bytes
        self.functions, self.launches, self.turns = [], 0, None

    def current(self):
        return contextlib.nullcontext()

    def stream(self):
        return 0

    def record(self, launches):
        return launches

    def load(self, function):
        self.functions.append(function)
        kernel = interpreter.InterpretedFunction(define(function))

        def launch(grid, *numbers):
            assert not function.cooperative or grid[0] * grid[1] <= self.processors
            assert all(
                number % 16 == 0 for number, p in zip(numbers, function.parameters, strict=True) if p.aligned
            )
            programs = [(x, y, 0) for x in range(grid[0]) for y in range(grid[1])]
            self.launches += 1
            scope = interpreter._patch_lang(tl.sum.fn)
            other_scope = interpreter._patch_lang(kernel.fn)
            try:
                _BUILDER.set_grid_dim(*grid, 1)
                arguments = [
                    _argument(number, p.type) for number, p in zip(numbers, function.parameters, strict=True)
                ]
                self.turns = _Turns(kernel.rewrite(), programs[:: (-1) ** self.launches], arguments)
                self.turns.run()
            finally:
                other_scope.restore()
                scope.restore()

        return launch


def _argument(number, type):
    dtype = tl.str_to_ty(type, None)
    return tl.tensor(
        interpreter.TensorHandle(np.array([number], np.int64 if type == "i64" else np.uint64), dtype), dtype
    )


def interpret(monkeypatch, gpu):
    """Sends every layer's CPU tensors to `gpu`."""

    class Interpreted(backends.Cuda):
        def equip(self, program, arguments):
            equip(program, arguments, gpu, self.precision)

    def empty(*size, **options):
        tensor = torch_empty(*size, **options)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() and "device" in options else tensor

    def atomic(operation, pointer, value, *others):
        if value.data.any():
            gpu.turns.idle = 0
        else:
            gpu.turns.give_way()
        return real_atomic(operation, pointer, value, *others)

    def dot(a, b, *others):
        return real_dot(
            *(_BUILDER.cast_impl(x, tl.float32) if x.dtype == tl.bfloat16 else x for x in (a, b)), *others
        )

    def splat(shape, scalar):  # The interpreter gives a comparison the dtype of what it compared.
        truth = scalar.data.dtype == bool
        return real_splat(shape, interpreter.TensorHandle(scalar.data, tl.int1) if truth else scalar)

    def call(function, *args, **kwargs):
        return interpreter.InterpretedFunction(function.fn).rewrite()(*args, **kwargs)

    torch_empty, real_atomic, real_dot = torch.empty, _BUILDER.create_atomic_rmw, _BUILDER.create_dot
    real_splat = _BUILDER.create_splat
    library = SimpleNamespace(**{name: _from_numpy(function) for name, function in _LIBRARY.items()})
    monkeypatch.setattr(
        backends, "choose", lambda device, autocast: Interpreted(device, backends.precision(autocast))
    )
    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(helpers, "libdevice", library)
    monkeypatch.setattr(triton.JITFunction, "__call__", call)
    monkeypatch.setattr(_BUILDER, "create_atomic_rmw", atomic)
    monkeypatch.setattr(_BUILDER, "create_dot", dot)
    monkeypatch.setattr(_BUILDER, "create_splat", splat)
    return gpu
