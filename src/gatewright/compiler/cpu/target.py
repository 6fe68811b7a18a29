"""The processor that code is made for."""

import os
import platform
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from gatewright.compiler.kernel import SIZES
from gatewright.errors import CompileError

_X86 = platform.machine().lower() in ("x86_64", "amd64")


class Tile(NamedTuple):
    """A block of a product's results. With a row of the matrix and a broadcast, it fills the registers."""

    rows: int
    vectors: int


class Target(NamedTuple):
    processor: str
    features: str
    is_x86: bool
    vector_bytes: int
    tall: Tile
    """Uses each weight that it loads most often."""
    flat: Tile
    """For few rows: enough columns to keep the multipliers busy."""

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // SIZES[dtype]


def target() -> Target:
    """The host. GATEWRIGHT_WITHOUT switches features off, as in "avx512f", to try the narrower paths."""
    return _host(os.environ.get("GATEWRIGHT_WITHOUT", ""))


@cache
def _host(without: str) -> Target:
    if not _X86 and platform.machine().lower() not in ("aarch64", "arm64"):
        raise CompileError(f"kernels are made for x86-64 and ARM64, and this is {platform.machine()}")
    features = llvm.get_host_cpu_features()
    dropped = tuple(name.removesuffix("f") for name in without.split(",") if name)
    for name in features:
        features[name] &= not name.startswith(dropped)
    if features.get("avx512f"):
        shape = (64, Tile(12, 2), Tile(6, 4))
    elif features.get("avx"):
        shape = (32, Tile(6, 2), Tile(2, 4))
    else:
        shape = (16, Tile(4, 2), Tile(2, 4)) if _X86 else (16, Tile(8, 3), Tile(5, 4))
    return Target(llvm.get_host_cpu_name(), features.flatten(), _X86, *shape)
