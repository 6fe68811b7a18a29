"""One kernel on a GPU: its stages, in order, and the memory that they share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gatewright.compiler.backends import BFLOAT16
from gatewright.compiler.cuda.frame import COUNTER_SPACING, Call, Frame
from gatewright.compiler.cuda.gpu import Gpu
from gatewright.compiler.cuda.launches import GraphOfSteps, OneLaunch, PointwiseLaunch
from gatewright.compiler.cuda.levels import Levels
from gatewright.compiler.cuda.outside import LargeProducts
from gatewright.compiler.cuda.tiling import loop_products, loop_tiling, plain_tiling
from gatewright.compiler.engine import Course
from gatewright.compiler.host import Slots
from gatewright.compiler.kernel import (
    CHUNK,
    SIZES,
    STEP,
    TAPE,
    Accumulate,
    Kernel,
    Pointwise,
    Product,
    Stage,
)
from gatewright.compiler.lower import DTYPES
from gatewright.compiler.tensors import addresses


class Routine:
    """The loop is one launch if its weights fit on chip, unless the routine is to be `cautious`."""

    def __init__(
        self, gpu: Gpu, kernel: Kernel, constants: Sequence[float], precision: str, cautious: bool
    ) -> None:
        self._kernel, self._device, self._narrow = kernel, gpu.device, precision == BFLOAT16
        tiling = loop_tiling(kernel, precision, gpu.shared_bytes)
        order = Levels(kernel, kernel.loop, tiling)
        weight_bytes = sum(stage.depth * stage.width for stage in loop_products(kernel)) * SIZES[kernel.dtype]
        resident = tiling.team <= gpu.processors or not order.meetings
        persists = not cautious and resident and weight_bytes <= gpu.cache_bytes // 2
        if not persists:
            tiling = (plain_tiling(tiling) if cautious else tiling)._replace(held=False)
            order = Levels(kernel, kernel.loop, tiling, apart=True)
        self._frame = frame = Frame(kernel, tiling, order)

        def loaded(stages: Sequence[Stage]) -> list[PointwiseLaunch | Product | Accumulate]:
            return [PointwiseLaunch(gpu, frame, one) if isinstance(one, Pointwise) else one for one in stages]

        before = loaded(kernel.before)
        self.loop = (OneLaunch if persists else GraphOfSteps)(gpu, frame, tiling, order, precision)
        self._stages: list[Product | Accumulate | Callable[..., None]] = [
            *before,
            self.loop,
            *loaded(kernel.after),
        ]
        self._weight_slots = kernel.weight_slots
        self._constants = torch.tensor(constants, dtype=torch.float64, device=gpu.device)
        self._gathers = torch.tensor(frame.gather_columns, dtype=torch.int64, device=gpu.device)

    def new_region(self, region: str, course: Course) -> Tensor:
        rows = course.batch * (2 if region == STEP else course.steps)
        size = rows * self._frame.regions.row_bytes[region] // self._frame.size
        return torch.empty(size, dtype=DTYPES[self._kernel.dtype], device=self._device)

    def run(self, course: Course, tape: Tensor | None, by_row: list[Tensor], slots: Slots) -> None:
        kernel, steps, batch = self._kernel, course.steps, course.batch
        regions = {region: self.new_region(region, course) for region in (STEP, CHUNK)}
        regions[TAPE] = regions[STEP] if tape is None else tape
        lengths_start = COUNTER_SPACING * self.loop.counters + 1
        table = self._table(lengths_start, course.lengths)
        call = Call._make(
            [
                *(tensor.data_ptr() for tensor in (*regions.values(), self._constants, self._gathers, table)),
                0 if course.lengths is None else lengths_start,
                steps,
                batch,
                int(course.reverse != kernel.backward),
            ]
        )
        weights = [_aligned(slots[slot]) for slot in self._weight_slots]
        arguments = [*call, *addresses(by_row, weights)]
        products = LargeProducts(self._frame, regions, slots, steps * batch, self._narrow)
        for stage in self._stages:
            if isinstance(stage, Product | Accumulate):
                products.run(stage)
            else:
                stage(steps, batch, arguments)

    def _table(self, lengths_start: int, lengths: Tensor | None) -> Tensor:
        if lengths is not None:
            return torch.nn.functional.pad(lengths, (lengths_start, 0)).to(self._device, non_blocking=True)
        if self.loop.counters:
            return torch.zeros(lengths_start, dtype=torch.int64, device=self._device)
        return self._gathers  # Never read.


def _aligned(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.data_ptr() % 16 else tensor
