"""Compares a new GPU kernel with the eager route on the CPU, before any caller gets its results."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor

from gatewright.compiler.backends import BFLOAT16, FULL, TF32
from gatewright.compiler.cuda.tiling import TILE
from gatewright.compiler.engine import Course, eager_noise
from gatewright.compiler.program import Program
from gatewright.errors import CompileError

_STEPS, _BATCH = 3, TILE + 3
_TOLERANCES = {FULL: 1e-3, TF32: 3e-2, BFLOAT16: 1e-1}
_NUDGE = 0.1


class _Case(NamedTuple):
    """A small call and what it must give: the results, then any gradients. All on the CPU."""

    course: Course
    arguments: list[Tensor]
    noise: list[Tensor]
    upstream: list[Tensor | None]
    expected: list[Tensor | None]


class Proof:
    """Its inputs are the caller's, which the cell is known to accept, nudged so that no zero hides a term."""

    def __init__(self, program: Program, arguments: Sequence[Tensor]) -> None:
        self._program = program
        small = self._small(arguments)
        # Another thread has none of the caller's modes, such as no_grad or a checkpoint's hooks.
        with ThreadPoolExecutor(1) as thread:
            self._cases = thread.submit(
                self._finite_cases, small, [t.requires_grad for t in arguments]
            ).result()

    def holds(self, precision: str) -> bool:
        """Whether the program's present engine gives what the eager route gave."""
        with torch.no_grad():
            return all(_agree(self._run(case), case.expected, _TOLERANCES[precision]) for case in self._cases)

    def _small(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        inputs, states = len(self._program.lowered.inputs), len(self._program.lowered.state)
        steps, batch, _ = arguments[0].shape
        times, rows = torch.arange(_STEPS) % steps, torch.arange(_BATCH) % batch
        with torch.no_grad():
            # Padding may hold anything.
            small = [tensor[times[:, None], rows].nan_to_num(0, 0, 0) for tensor in arguments[:inputs]]
            small += [tensor[rows] for tensor in arguments[inputs : inputs + states]]
            return [tensor.detach().cpu() for tensor in (*small, *arguments[inputs + states :])]

    def _finite_cases(self, small: list[Tensor], trained: list[bool]) -> list[_Case]:
        inputs, states = len(self._program.lowered.inputs), len(self._program.lowered.state)
        lengths = torch.arange(_BATCH) % (_STEPS + 1)
        courses = [Course(_STEPS, _BATCH, None, False, None), Course(_STEPS, _BATCH, lengths, True, None)]
        trained[inputs : inputs + states] = [tensor.is_floating_point() for tensor in small[inputs:][:states]]
        premises = self._program.lowered.premises
        built_in = premises.own_slots if premises else []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            for nudge in (_NUDGE, 0.0):
                arguments = [
                    _nudged(tensor, 0 if slot in built_in else nudge, is_weight=slot >= 0)
                    for slot, tensor in enumerate(small, -inputs - states)
                ]
                for tensor, flag in zip(arguments, trained, strict=True):
                    tensor.requires_grad_(flag and self._program.plan.backward is not None)
                cases = [self._case(course, arguments) for course in courses]
                if all(t is None or t.isfinite().all() for case in cases for t in case.expected):
                    return cases
        raise CompileError("its GPU kernel cannot be checked, since the cell gives NaN or infinity")

    def _case(self, course: Course, arguments: list[Tensor]) -> _Case:
        program, draws = self._program, self._program.lowered.draws
        with torch.random.fork_rng(devices=[]):
            noise = eager_noise(course, draws)
        results = program.run_eagerly(course, arguments)
        upstream = [torch.randn_like(result) if result.requires_grad else None for result in results]
        terms = [(y * g).sum() for y, g in zip(results, upstream, strict=True) if g is not None]
        leaves = [tensor for tensor in arguments if tensor.requires_grad]
        found = iter(torch.autograd.grad(terms, leaves, allow_unused=True) if terms else ())
        gradients = [next(found, None) if tensor.requires_grad else None for tensor in arguments]
        expected = [*(result.detach() for result in results), *(gradients if program.plan.backward else ())]
        return _Case(course, arguments, noise, upstream, expected)

    def _run(self, case: _Case) -> list[Tensor | None]:
        program, device = self._program, self._program.device
        arguments, noise = ([t.detach().to(device) for t in given] for given in (case.arguments, case.noise))
        course, slots = program.engine.course(*case.course[:4]), program.slots(arguments)
        tape = program.engine.new_tape(course)
        results: list[Tensor | None] = list(program.run_forward(course, arguments, slots, tape, noise))
        if program.plan.backward:
            upstream = [None if gradient is None else gradient.to(device) for gradient in case.upstream]
            results += program.run_backward(course, upstream, slots, tape)
        return results


def _nudged(tensor: Tensor, size: float, is_weight: bool) -> Tensor:
    """Away from zero, so that what must be positive stays so. A matrix keeps its scale."""
    if not tensor.is_floating_point():
        return tensor.clone()
    size /= tensor.shape[-1] if is_weight and tensor.dim() > 1 and tensor.numel() else 1
    return tensor + (size * torch.rand_like(tensor)).copysign(tensor)


def _agree(found: Sequence[Tensor | None], expected: Sequence[Tensor | None], tolerance: float) -> bool:
    """By root mean squares, since rounding may rightly tip a few entries over a kink or a threshold."""
    sizes, errors = [], []
    for ours, theirs in zip(found, expected, strict=True):
        if theirs is not None and theirs.numel():
            sizes.append(_size(theirs))
            errors.append(sizes[-1] if ours is None else _size(ours.cpu().double() - theirs.double()))
    # A gradient that is zero by symmetry is all rounding.
    floor = 0.01 * median(sizes)
    return all(error <= tolerance * (size + floor) for error, size in zip(errors, sizes, strict=True))


def _size(tensor: Tensor) -> float:
    return float(tensor.double().square().mean().sqrt())
