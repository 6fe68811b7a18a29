"""Decides how a kernel's rows and columns are shared among a GPU's programs.

A team of programs takes a tile of rows. Every vector is cut into strips no wider than `unit`, and each member
of the team owns the same `columns` of every strip. So a member has all four gates of its own units.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from gatewright.compiler.backends import BFLOAT16, TF32
from gatewright.compiler.kernel import CARRY, SIZES, Kernel, Pointwise, Product, Stage, Sweep

TILE = 16
"""The rows, and the least depth, of a tensor core's product."""
WARPS = 8
WIDEST_ALONE = 128
_MOST_WEIGHTS_ALONE = 24 << 10
"""With more weights, one processor's arithmetic takes longer than a team's meeting."""
_REGISTER_BYTES = 128 << 10
"""Half of a processor's."""
_SPARE_NUMBERS = 8192
"""The shared memory that operands and sums pass through."""
_MOST_STRIPS = 8
_WIDEST_ROW, _POINTWISE_ELEMENTS = 1024, 512


class Tiling(NamedTuple):
    unit: int
    rows: int
    columns: int
    warps: int
    splits: int = 1
    """A member of a team has too few columns to occupy its warps, so they share a product's depth."""
    held: bool = False
    """Whether a member keeps its part of the weights on chip from step to step."""

    @property
    def team(self) -> int:
        return ceiling(self.unit, self.columns)

    def cut(self, start: int, end: int) -> list[tuple[int, int]]:
        """The start and width of each strip."""
        return [(first, min(self.unit, end - first)) for first in range(start, end, self.unit)]


def ceiling(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def sweeps_of(stages: Sequence[Stage]) -> list[Sweep]:
    return [sweep for stage in stages if isinstance(stage, Pointwise) for sweep in stage.sweeps]


def pointwise_tiling(stage: Pointwise) -> Tiling:
    """Outside the loop there are rows enough to fill the GPU, so a program takes whole ones."""
    widest = max(sweep.width for sweep in stage.sweeps)
    columns = power_of_two(min(widest, max(_WIDEST_ROW, widest // _MOST_STRIPS)))
    return Tiling(columns, max(1, _POINTWISE_ELEMENTS // columns), columns, 4)


def loop_tiling(kernel: Kernel, precision: str, shared_bytes: int) -> Tiling:
    """It follows from the widths alone, never from the batch size or the length."""
    sweeps = sweeps_of(kernel.loop)
    widths = [sweep.width for sweep in sweeps if _writes_carry(kernel, sweep)]
    widest = max([sweep.width for sweep in sweeps] + [stage.width for stage in loop_products(kernel)])
    unit = max(*widths, ceiling(widest, _MOST_STRIPS))
    alone = Tiling(unit, TILE, max(TILE, power_of_two(unit)), WARPS, held=True)
    held = _held_numbers(kernel, alone) if unit <= WIDEST_ALONE else inf
    room = _room(kernel, precision, shared_bytes)
    if held <= min(room, _MOST_WEIGHTS_ALONE):
        return alone._replace(warps=min(WARPS, alone.columns // 8))
    team = Tiling(unit, TILE, TILE, WARPS, splits=WARPS)
    return team._replace(held=_held_numbers(kernel, team) <= room)


def plain_tiling(tiling: Tiling) -> Tiling:
    """Slower, with only the commonest kind of product: a second chance if Triton fails on the first."""
    return tiling._replace(warps=2, splits=1) if tiling.splits > 1 else tiling


def loop_products(kernel: Kernel) -> list[Product]:
    return [stage for stage in kernel.loop if isinstance(stage, Product)]


def product_strips(kernel: Kernel, product: Product, tiling: Tiling) -> list[tuple[int, int]]:
    """A result is cut as its readers cut it, so that each member computes the columns that it will use."""
    edges = {0, product.width}
    for sweep in sweeps_of(kernel.loop):
        for step in sweep.code:
            if step.op == "load" and not step.scalar and step.place and step.place.array == product.result:
                edges |= {step.place.start, step.place.start + sweep.width}
    if len(edges) > 2 * _MOST_STRIPS:
        edges = {0, product.width}
    return [strip for start, end in pairwise(sorted(edges)) for strip in tiling.cut(start, end)]


def _room(kernel: Kernel, precision: str, shared_bytes: int) -> int:
    """The weights that a member can hold. Triton keeps them in registers if it must convert them first."""
    if kernel.dtype == "f32" and precision != TF32:
        # Full float32 takes two TF32 numbers for each weight.
        return _REGISTER_BYTES // (2 if precision == BFLOAT16 else 8)
    return shared_bytes // SIZES[kernel.dtype] - _SPARE_NUMBERS


def _held_numbers(kernel: Kernel, tiling: Tiling) -> int:
    grain = TILE * tiling.splits
    return tiling.columns * sum(
        ceiling(product.depth, grain) * grain * len(product_strips(kernel, product, tiling))
        for product in loop_products(kernel)
    )


def _writes_carry(kernel: Kernel, sweep: Sweep) -> bool:
    stores = (step.place for step in sweep.code if step.op == "store" and step.place)
    return any(kernel.arrays[place.array].kind == CARRY for place in stores)
