"""Writes a product inside the loop: the whole operand, times a member's own columns of the matrix."""

from gatewright.compiler.backends import BFLOAT16, FULL, TF32
from gatewright.compiler.cuda.levels import OWN, Strip
from gatewright.compiler.cuda.maths import TYPES
from gatewright.compiler.cuda.tile import Tile
from gatewright.compiler.cuda.tiling import TILE, product_strips
from gatewright.compiler.kernel import WEIGHT, Product

_MODES = {FULL: "tf32x3", TF32: "tf32"}
_DEEPEST_PIECE = 32
_STRIPS_AT_ONCE = 4


def multiply(tile: Tile, product: Product, precision: str) -> None:
    strips = product_strips(tile.frame.kernel, product, tile.tiling)
    for first in range(0, len(strips), _STRIPS_AT_ONCE):
        _Multiplier(tile, product, precision, strips[first : first + _STRIPS_AT_ONCE]).write()


class _Multiplier:
    """The depth is taken piece by piece. With splits, a leading axis gives each warp a part of each piece."""

    def __init__(self, tile: Tile, product: Product, precision: str, strips: list[tuple[int, int]]) -> None:
        self.tile, self.code, self.product, self.strips = tile, tile.code, product, strips
        self.splits = tile.tiling.splits
        self.dtype = tile.frame.kernel.dtype
        self.mode = _MODES.get(precision, "ieee") if self.dtype == "f32" else "ieee"
        self.narrowing = ".to(tl.bfloat16)" if precision == BFLOAT16 else ""
        self.lift = "[None, :, :]" if self.splits > 1 else ""

    def write(self) -> None:
        code, tiling, depth = self.code, self.tile.tiling, self.product.depth
        shape = [self.splits] * (self.splits > 1) + [tiling.rows, tiling.columns]
        totals = [code.let(f"tl.full({shape}, 0.0, {TYPES[self.dtype]})") for _ in self.strips]
        if tiling.held:
            done = 0
            while done < depth:
                size = TILE if depth - done <= TILE * self.splits else _DEEPEST_PIECE
                self._piece(str(done), size, totals)
                done += size * self.splits
        else:
            # The pieces in flight fit 99 KB of shared memory, the least that a GPU has since Ampere.
            size, stages = _DEEPEST_PIECE if len(totals) == 1 else TILE, 3 if self.dtype == "f32" else 1
            done_name, stride = code.name(), size * self.splits
            with code.block(f"for {done_name} in tl.range(0, {depth}, {stride}, num_stages={stages})"):
                self._piece(done_name, size, totals)
        for strip, total in zip(self.strips, totals, strict=True):
            value = code.let(f"add_splits({total})") if self.splits > 1 else total
            self.tile.write(Strip(self.product.result, *strip, OWN), value)

    def _depths(self, size: int, axes: str) -> str:
        if self.splits == 1:
            return self.code.fixed(f"tl.arange(0, {size})[{axes}].to(tl.int64)")
        parts = f"tl.arange(0, {self.splits})[:, None, None] * {size}"
        return self.code.fixed(f"({parts} + tl.arange(0, {size})[None, {axes}]).to(tl.int64)")

    def _piece(self, done: str, size: int, totals: list[str]) -> None:
        code, tile, lift, depth = self.code, self.tile, self.lift, self.product.depth
        across, down = (f"({self._depths(size, axes)} + {done})" for axes in ("None, :", ":, None"))
        address = f"({tile.frame.address(self.product.operand)}){lift} + {across}"
        operand = tile.masked_load(self.product.operand.array, address, f"valid{lift} & ({across} < {depth})")
        left = code.let(operand + self.narrowing)
        slot, offset, row_stride, column_stride = self.product.matrix
        keep = code.fixed if tile.tiling.held else code.let
        for (start, width), total in zip(self.strips, totals, strict=True):
            corner = f"{WEIGHT}{slot} + {offset + start * column_stride}"
            address = f"{corner} + {down} * {row_stride} + column{lift} * {column_stride}"
            right = keep(
                f"tl.load({address}, ({down} < {depth}) & (column{lift} < {width}), 0.0){self.narrowing}"
            )
            code.add(
                f'{total} = tl.dot({left}, {right}, {total}, "{self.mode}", out_dtype={TYPES[self.dtype]})'
            )
