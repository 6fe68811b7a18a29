"""Runs a kernel's body on torch's own OpenMP threads, with denormals flushed while it runs."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from gatewright.compiler import forks
from gatewright.compiler.cpu.builder import Function, Module, Value, Variable
from gatewright.compiler.cpu.target import Target

_OPENMP = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
_SPINS_BEFORE_YIELDING = 2000
_ARRIVED, _ROUND = 64, 128  # Offsets in the threads' shared block, a cache line apart.


@cache
def openmp() -> dict[str, int]:
    """The addresses of the runtime that torch has loaded, or nothing if it has none."""
    library = ctypes.CDLL(torch._C.__file__)
    if not all(hasattr(library, name) for name in (*_OPENMP, "sched_yield")):
        return {}
    return {name: ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0 for name in _OPENMP}


def available() -> int:
    return torch.get_num_threads() if openmp() and not forks.forked else 1


class Team:
    """The body's view of its threads. OpenMP may grant fewer than were asked for."""

    def __init__(self, code: Function, target: Target) -> None:
        self.code, self.target = code, target
        self.shared = code.parameters[0]
        self.arguments = self.shared.load("ptr")
        rank, size = Variable(code.value(0)), Variable(code.value(1))
        if openmp():
            with code.when(self.arguments.load() > 1):
                rank.set(code.call("i32", "omp_get_thread_num").convert("sext", "i64"))
                size.set(code.call("i32", "omp_get_num_threads").convert("sext", "i64"))
        self.rank, self.size = rank.get(), size.get()

    def wait(self, condition: Value) -> None:
        """A barrier for all threads, if the condition holds."""
        if openmp():
            with self.code.when(condition & (self.size > 1)):
                self.code.call("void", "barrier", self.shared, self.size)


@contextmanager
def parallel(module: Module, target: Target) -> Iterator[Team]:
    """Writes `entry(arguments)`, whose first argument is the number of threads; the block writes the body."""
    entry = module.function("entry", "ptr")
    (arguments,), shared = entry.parameters, entry.allocate("[192 x i8]")
    shared.store(arguments)
    threads = arguments.load()
    with entry.when(threads <= 1):
        entry.call("void", "body", shared)
    if openmp():
        _barrier(module, target)
        with entry.when(threads > 1):
            for offset in (_ARRIVED, _ROUND):
                (shared + offset).store(entry.value(0))
            body = Value(entry, "ptr", "@body")
            entry.call(
                "void", "GOMP_parallel", body, shared, threads.convert("trunc", "i32"), entry.value(0, "i32")
            )
    code = module.function("body", "ptr", attributes="noinline")
    with _flushed_denormals(code, target):
        yield Team(code, target)


def _barrier(module: Module, target: Target) -> None:
    """OpenMP's own barrier makes a system call, which is too slow for one in every step."""
    code = module.function("barrier", "ptr i64", attributes="noinline")
    shared, size = code.parameters

    def current() -> Value:
        return code.emit("i64", f"load atomic i64, {shared + _ROUND} acquire, align 8")

    this_round = current()
    arrived = code.emit("i64", f"atomicrmw add {shared + _ARRIVED}, i64 1 acq_rel") + 1
    with code.when(arrived.eq(size)):
        code.line(f"store atomic i64 0, {shared + _ARRIVED} monotonic, align 8")
        code.line(f"store atomic {this_round + 1}, {shared + _ROUND} release, align 8")
    spins = Variable(code.value(0))
    with code.repeat(lambda: current().eq(this_round)):
        spins.set(spins.get() + 1)
        if target.is_x86:
            code.call("void", "llvm.x86.sse2.pause")
        with code.when(spins.get() > _SPINS_BEFORE_YIELDING):
            code.call("i32", "sched_yield")


@contextmanager
def _flushed_denormals(code: Function, target: Target) -> Iterator[None]:
    """A fading gradient turns denormal, and arithmetic on denormals can be a hundred times slower."""
    if target.is_x86:
        found, flushing = code.allocate("i32"), code.allocate("i32")
        code.call("void", "llvm.x86.sse.stmxcsr", found)
        flushing.store(found.load("i32") | 0x8040)
        code.call("void", "llvm.x86.sse.ldmxcsr", flushing)
        yield
        code.call("void", "llvm.x86.sse.ldmxcsr", found)
    else:
        found = code.call("i64", "llvm.aarch64.get.fpcr")
        code.call("void", "llvm.aarch64.set.fpcr", found | 1 << 24)
        yield
        code.call("void", "llvm.aarch64.set.fpcr", found)
