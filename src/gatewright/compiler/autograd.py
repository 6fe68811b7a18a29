"""Joins a program's two kernels to autograd."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gatewright.compiler.backing import check_backed, plain
from gatewright.compiler.eager import Tensors
from gatewright.compiler.engine import Course
from gatewright.errors import CompileError, InputError

if TYPE_CHECKING:
    from gatewright.compiler.program import Program


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: "Program", course: Course, *arguments: Tensor) -> Tensors:
        ctx.program, ctx.course = program, course
        ctx.generator = torch.get_rng_state() if program.lowered.draws else None
        # Detached, so that the backward kernel reads this memory whatever becomes of `weight.data`.
        ctx.slots = {slot: tensor.detach() for slot, tensor in program.slots(arguments).items()}
        tape = program.engine.new_tape(course)
        results = program.run_forward(course, arguments, ctx.slots, tape)
        ctx.tape_form = tape.shape, tape.dtype
        ctx.save_for_backward(tape, *arguments)
        ctx.set_materialize_grads(False)
        if not all(program.differentiable):
            pairs = zip(results, program.differentiable, strict=True)
            ctx.mark_non_differentiable(*(result for result, differentiable in pairs if not differentiable))
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        tape, *arguments = ctx.saved_tensors
        if torch.is_grad_enabled() or not all(
            gradient is None or _is_plain(gradient) for gradient in upstream
        ):
            return None, None, *_eager_gradients(ctx, arguments, upstream)
        if (tape.shape, tape.dtype) != ctx.tape_form or tape.device != ctx.program.device:
            raise InputError("a saved-tensor hook gave back another kind of tensor than it took: correct it")
        return None, None, *ctx.program.run_backward(ctx.course, upstream, ctx.slots, plain(tape))


def _eager_gradients(
    ctx: Any, arguments: list[Tensor], upstream: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Gradients that are differentiated again, or mapped over, come from a second run in torch."""
    if ctx.generator is not None and not arguments[0].is_cpu:
        raise CompileError(
            "a GPU kernel's random numbers cannot be drawn again for a second or a batched gradient. "
            'Use backend="eager"'
        )
    check_backed(arguments)
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.random.fork_rng(devices=[], enabled=ctx.generator is not None):
        if ctx.generator is not None:
            torch.set_rng_state(ctx.generator)
        # Aliases, so that no argument's gradient includes a path through another argument.
        aliases = [tensor.view_as(tensor) for tensor in arguments]
        results = ctx.program.run_eagerly(ctx.course, aliases)
    pairs = [(y, g) for y, g in zip(results, upstream, strict=True) if g is not None and y.requires_grad]
    if not pairs:
        return [None] * len(arguments)
    outputs, gradients = zip(*pairs, strict=True)
    wanted = [alias for alias in aliases if alias.requires_grad]
    found = iter(
        torch.autograd.grad(outputs, wanted, gradients, create_graph=create_graph, allow_unused=True)
    )
    return [next(found) if alias.requires_grad else None for alias in aliases]


def _is_plain(tensor: Tensor) -> bool:
    """Whether a tensor is only its memory: no subclass, and no wrapper from `vmap`."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)
