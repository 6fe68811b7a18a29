"""Which back end takes a device's tensors. Each is imported on use: LLVM and Triton take time to load."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from gatewright.errors import CompileError

if TYPE_CHECKING:
    from gatewright.compiler.program import Program

FULL, TF32, BFLOAT16 = "full", "TF32", "bfloat16"


class Cpu:
    def equip(self, program: "Program", arguments: Sequence[Tensor]) -> None:
        from gatewright.compiler.cpu.engine import CpuEngine

        program.engine = CpuEngine(program.lowered, program.plan)


class Cuda(NamedTuple):
    device: torch.device
    precision: str
    """That of float32 products."""

    def equip(self, program: "Program", arguments: Sequence[Tensor]) -> None:
        if not find_spec("triton"):
            raise CompileError(
                'GPU kernels need Triton: run pip install ".[gpu]" in your clone of Gatewright'
            )
        from gatewright.compiler.cuda import Gpu, equip

        equip(program, arguments, Gpu(self.device), self.precision)


_CPU = Cpu()


def choose(device: torch.device, autocast: torch.dtype | None) -> Cpu | Cuda | None:
    if device.type == "cpu":
        return _CPU
    return Cuda(device, precision(autocast)) if device.type == "cuda" else None


def precision(autocast: torch.dtype | None) -> str:
    """What torch's own products would use on a GPU. Float16 is not taken up: its range is too small."""
    if autocast == torch.bfloat16:
        return BFLOAT16
    return TF32 if torch.backends.cuda.matmul.fp32_precision == "tf32" else FULL
