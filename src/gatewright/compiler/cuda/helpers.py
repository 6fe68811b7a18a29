"""Triton functions that the generated kernels call. This module's names are those kernels' globals."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def meet(counter: tl.tensor, goal: tl.tensor) -> None:
    """Waits until the team's counter shows that every member has come, and has published what it wrote."""
    tl.debug_barrier()
    tl.atomic_add(counter, 1, sem="release")
    while tl.atomic_add(counter, 0, sem="acquire") < goal:
        pass
    tl.debug_barrier()


@triton.jit
def add_splits(parts: tl.tensor) -> tl.tensor:
    """Sums eight warps' tiles. After `tl.sum`, each warp would repeat the pointwise work that follows."""
    rows: tl.constexpr = parts.shape[1]
    columns: tl.constexpr = parts.shape[2]
    even, odd = tl.split(tl.reshape(tl.permute(parts, (1, 2, 0)), [rows, columns, 4, 2]))
    even, odd = tl.split(tl.reshape(even + odd, [rows, columns, 2, 2]))
    even, odd = tl.split(even + odd)
    return even + odd


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def largest(tile: tl.tensor) -> tl.tensor:
    """`tl.max` passes NaN over, and torch does not."""
    return tl.max(tile, 1, keep_dims=True) + tl.sum(tl.where(tile != tile, tile, 0.0), 1, keep_dims=True)


@triton.jit
def remainder(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest = libdevice.fmod(a, b)
    return tl.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
