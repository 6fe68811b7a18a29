"""Products outside the loop. Each covers all positions at once, which is what cuBLAS is best at."""

import torch
from torch import Tensor

from gatewright.compiler.cuda.frame import Frame
from gatewright.compiler.graph import Matrix
from gatewright.compiler.host import Slots
from gatewright.compiler.kernel import Accumulate, Place, Product


class LargeProducts:
    """Those of one call. With `narrow`, they take and give bfloat16, as they would under autocast."""

    def __init__(
        self, frame: Frame, regions: dict[str, Tensor], slots: Slots, rows: int, narrow: bool
    ) -> None:
        self._frame, self._regions, self._slots, self._rows = frame, regions, slots, rows
        self._narrow = narrow
        self._narrowed: dict[tuple[Place, int], Tensor] = {}

    def run(self, stage: Product | Accumulate) -> None:
        if isinstance(stage, Product):
            narrow = self._narrow
            left = self._operand(stage.operand, stage.depth, narrow)
            right = self._matrix(stage.matrix, stage.depth, stage.width)
            result = self._array(Place(stage.result, 0), stage.width)
        else:
            narrow = self._narrow and stage.height > 1  # A plain sum gains nothing.
            left = self._operand(stage.left, stage.height, narrow).T
            right = self._operand(stage.right, stage.width, narrow)
            result = self._matrix(stage.target, stage.height, stage.width)
        if narrow:
            result.copy_(torch.mm(left, right.bfloat16()))
        else:
            torch.mm(left, right, out=result)

    def _operand(self, place: Place, width: int, narrow: bool) -> Tensor:
        if not narrow:
            return self._array(place, width)
        if (place, width) not in self._narrowed:
            self._narrowed[place, width] = self._array(place, width).bfloat16()
        return self._narrowed[place, width]

    def _array(self, place: Place, width: int) -> Tensor:
        frame = self._frame
        region = self._regions[frame.kernel.arrays[place.array].kind]
        start = self._rows * frame.regions.starts[place.array] // frame.size + place.start
        stride = frame.regions.strides[place.array] // frame.size
        return region.as_strided((self._rows, width), (stride, 1), region.storage_offset() + start)

    def _matrix(self, matrix: Matrix, height: int, width: int) -> Tensor:
        slot, offset, *strides = matrix
        whole = self._slots[slot]
        return whole.as_strided((height, width), strides, whole.storage_offset() + offset)
