"""The back end for NVIDIA GPUs: it writes the plan as Triton."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from gatewright.compiler.cuda.engine import GpuEngine
from gatewright.compiler.cuda.gpu import Gpu
from gatewright.compiler.cuda.proof import Proof
from gatewright.compiler.program import Program
from gatewright.errors import CompileError

__all__ = ["Gpu", "equip"]


def equip(program: Program, arguments: Sequence[Tensor], gpu: Gpu, precision: str) -> None:
    """Gives the program the fastest engine that compiles, launches and agrees with the eager route."""
    if not program.lowered.state:
        raise CompileError("it has no state, and GPU kernels are loops")
    proof = Proof(program, arguments)
    try:
        _try(program, proof, gpu, precision, cautious=False)
    except CompileError as error:
        _try(program, proof, gpu, precision, cautious=True)
        warnings.warn(f"A cell's loop runs as a slower CUDA graph, because {error}", stacklevel=2)


def _try(program: Program, proof: Proof, gpu: Gpu, precision: str, cautious: bool) -> None:
    try:
        engine = program.engine = GpuEngine(gpu, program.plan, precision, cautious)
        holds = proof.holds(engine.precision)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton, its C compiler and the driver each fail in their own way.
        cause = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        raise CompileError(f"its GPU kernel failed to build or to launch ({cause})") from error
    if not holds:
        raise CompileError("its GPU kernel disagrees with the eager route, which is a fault in Gatewright")
