"""A compiled step, run over a sequence and joined to autograd."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatewright.compiler import eager, host
from gatewright.compiler.cpu import threads
from gatewright.compiler.cpu.builder import SIZES
from gatewright.compiler.cpu.division import divide
from gatewright.compiler.cpu.launch import Launch, Routine, pool
from gatewright.compiler.cpu.memory import LINE
from gatewright.compiler.eager import Step, Tensors, Visits
from gatewright.compiler.lower import ARRAY_DTYPES, DTYPES, Port, lower
from gatewright.compiler.plan import plan
from gatewright.compiler.trace import trace
from gatewright.compiler.watch import Watch, rebind
from gatewright.errors import InputError

_LEAST_POOLED_BYTES = 256 << 10
_EMPTY = {name: torch.from_numpy(np.empty(0, dtype)) for name, dtype in ARRAY_DTYPES.items()}


class Course(NamedTuple):
    """The way that one call takes through its sequence."""

    steps: int
    batch: int
    lengths: Tensor | None
    reverse: bool
    forward: Launch
    backward: Launch | None


class Program:
    """It takes the inputs, the state and the module's tensors, and gives the outputs and the state."""

    def __init__(
        self,
        watch: Watch,
        tensors: Sequence[Tensor],
        step: Step,
        inputs: Mapping[str, Tensor],
        state: Tensors,
        differentiate: bool,
    ) -> None:
        recording, self._template, self._placeholders = trace(
            watch, tensors, step, inputs, state, differentiate
        )
        self.lowered = lowered = lower(recording, len(tensors))
        self.plan = kernels = plan(lowered)
        self._step, self._names = step, list(inputs)
        self._taken = lowered.inputs + [draw.port for draw in lowered.draws]
        self._tensor_start = len(inputs) + len(state)
        self._shapes = [(tensor.shape, tensor.dtype) for tensor in tensors]
        # A row of no steps hands its state through, whatever the step does with it.
        self.differentiable = [view is not None for view in recording.upstream[: len(lowered.outputs)]]
        self.differentiable += [port.dtype.is_floating_point for port in lowered.state]

        self.forward = Routine(
            kernels.forward, len(self._taken) + len(lowered.outputs), len(state), kernels.constants
        )
        self.backward = None
        read = set(self.forward.slots)
        self._epilogue, late = host.needed(lowered.epilogue, [v.slot for v in lowered.tensor_gradients if v])
        if kernels.backward:
            self.backward = Routine(
                kernels.backward, len(lowered.outputs) + len(inputs), len(state), kernels.constants
            )
            read.update(self.backward.slots, late)
        self._prelude, read = host.needed(lowered.prelude, read)
        self._own_slots = [slot for slot in range(len(tensors)) if slot in read]
        self._captured = {slot: _whole(recording.memory[slot]) for slot in recording.captured if slot in read}
        widest = max(port.width for port in lowered.outputs + lowered.state)
        self._zeros = torch.zeros(widest, dtype=torch.float64, device="cpu")
        self._dense_course = lru_cache(64)(self._course)
        lowered.graph.forget()

    def __call__(
        self, arguments: Sequence[Tensor], lengths: Tensor | None, reverse: bool
    ) -> tuple[Tensors, Tensors]:
        steps, batch, _ = arguments[0].shape
        find = self._dense_course if lengths is None else self._course
        course = find(steps, batch, lengths, reverse, threads.available())
        if self.backward is None:
            results = self.run_forward(course, arguments, self.slots(arguments), 0)
        else:
            results = _Scan.apply(self, course, *arguments)
        count = len(self.lowered.outputs)
        return results[:count], results[count:]

    def _course(self, steps: int, batch: int, lengths: Tensor | None, reverse: bool, count: int) -> Course:
        division = divide(
            self.forward.layout, steps, batch, None if lengths is None else lengths.numpy(), count
        )
        forward = self.forward.prepare(division, steps, batch, reverse)
        backward = self.backward.prepare(division, steps, batch, reverse) if self.backward else None
        return Course(steps, batch, lengths, reverse, forward, backward)

    def slots(self, arguments: Sequence[Tensor]) -> host.Slots:
        slots = {slot: arguments[self._tensor_start + slot].contiguous() for slot in self._own_slots}
        slots.update(self._captured)
        if self._prelude:
            with torch.no_grad():
                host.replay(self._prelude, slots)
        return slots

    def run_forward(
        self, course: Course, arguments: Sequence[Tensor], slots: host.Slots, tape: int
    ) -> Tensors:
        lowered, count = self.lowered, len(self._names)
        sequences = [*arguments[:count], *self._noise(course)] if lowered.draws else arguments[:count]
        taken = list(map(_for_kernel, sequences, self._taken))
        first = list(map(_for_kernel, arguments[count : self._tensor_start], lowered.state))
        outputs = [_new_sequence(course, port) for port in lowered.outputs]
        last = [_new((course.batch, port.width), port.kernel_dtype) for port in lowered.state]
        self._run(self.forward, course.forward, tape, taken + outputs + first + last, slots)
        return tuple(map(_for_caller, outputs + last, lowered.outputs + lowered.state))

    def run_backward(
        self,
        course: Course,
        upstream: Sequence[Tensor | None],
        arguments: Sequence[Tensor],
        slots: host.Slots,
        tape: int,
    ) -> list[Tensor | None]:
        lowered, count = self.lowered, len(self.lowered.outputs)
        assert self.backward and course.backward
        if [(tensor.shape, tensor.dtype) for tensor in arguments[self._tensor_start :]] != self._shapes:
            raise InputError("a weight changed its shape or dtype between the forward and the backward pass")
        given = [
            # Autograd's all-zero tensors have no memory.
            _for_kernel(gradient, port)
            if gradient is not None and gradient.data_ptr()
            else self._zero(index < count)
            for index, (gradient, port) in enumerate(
                zip(upstream, lowered.outputs + lowered.state, strict=True)
            )
        ]
        to_inputs = [
            _new_sequence(course, port) if vector else self._zero(True)
            for vector, port in zip(lowered.input_gradients, lowered.inputs, strict=True)
        ]
        to_state = [_new((course.batch, port.width), port.kernel_dtype) for port in lowered.state]
        slots = slots | {slot: _new(shape, lowered.graph.dtype) for slot, shape in lowered.totals.items()}
        self._run(
            self.backward, course.backward, tape, given[:count] + to_inputs + given[count:] + to_state, slots
        )
        host.replay(self._epilogue, slots)
        found = zip(to_inputs, lowered.input_gradients, strict=True)
        gradients = [tensor if vector else None for tensor, vector in found] + to_state
        handed_out = set()
        for view in lowered.tensor_gradients:
            gradient = view and host.tensor_of(view, slots)
            # Two weights must not end up with one memory as their gradient.
            gradients.append(
                gradient.clone() if view and view.slot in handed_out and gradient is not None else gradient
            )
            handed_out.add(view and view.slot)
        return gradients

    def run_eagerly(self, course: Course, arguments: Sequence[Tensor]) -> Tensors:
        count, start = len(self._names), self._tensor_start
        module = rebind(self._template, self._placeholders, arguments[start:])
        inputs, state = dict(zip(self._names, arguments, strict=False)), tuple(arguments[count:start])
        outputs, state = eager.scan(module, self._step, inputs, state, course.lengths, course.reverse)
        return outputs + state

    def _zero(self, is_sequence: bool) -> Tensor:
        return self._zeros.as_strided((1,) * (2 + is_sequence), (0,) * (2 + is_sequence))

    def _run(
        self, routine: Routine, launch: Launch, tape: int, tensors: list[Tensor], slots: host.Slots
    ) -> None:
        addresses: list[int] = []
        for tensor in tensors:
            addresses.append(tensor.data_ptr() or _no_memory())
            addresses += tensor.stride()[:-1]
        addresses += [slots[slot].data_ptr() or _no_memory() for slot in routine.slots]
        routine.run(launch, tape, addresses)

    def _noise(self, course: Course) -> list[Tensor]:
        """Drawn in the eager route's order and sizes, so that one seed gives both routes the same numbers."""
        lengths = torch.full((course.batch,), course.steps) if course.lengths is None else course.lengths
        visits = Visits.of(lengths, course.reverse)
        draws = self.lowered.draws
        noise = [torch.empty(len(visits.times), draw.port.width, dtype=draw.port.dtype) for draw in draws]
        for parts in zip(*(values.split(visits.counts) for values in noise), strict=True):
            for draw, part in zip(draws, parts, strict=True):
                getattr(part, draw.method)(*draw.args)
        if course.lengths is None and not course.reverse:
            return [values.view(course.steps, course.batch, -1) for values in noise]
        return [visits.scatter(values, course.steps) for values in noise]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: Program, course: Course, *arguments: Tensor) -> Tensors:
        ctx.program, ctx.course = program, course
        ctx.generator = torch.get_rng_state() if program.lowered.draws else None
        ctx.slots = program.slots(arguments)
        tape = _new(((course.forward.tape_bytes + LINE) // 4,), "f32")
        results = program.run_forward(course, arguments, ctx.slots, tape.data_ptr())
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
            gradient is None or is_plain(gradient) for gradient in upstream
        ):
            return None, None, *_eager_gradients(ctx, arguments, upstream)
        return (
            None,
            None,
            *ctx.program.run_backward(ctx.course, upstream, arguments, ctx.slots, tape.data_ptr()),
        )


def _eager_gradients(
    ctx: Any, arguments: list[Tensor], upstream: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Gradients that are differentiated again, or mapped over, come from a second run in torch."""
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


def is_plain(tensor: Tensor) -> bool:
    """Whether a tensor is only its memory: no subclass, and no wrapper from `vmap`."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)


def _no_memory() -> int:
    raise InputError("a weight or an input has no memory behind it")


def _whole(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def _for_kernel(tensor: Tensor, port: Port) -> Tensor:
    dtype = DTYPES[port.kernel_dtype]
    if tensor.dtype != dtype or tensor.is_neg():
        tensor = tensor.to(dtype).resolve_neg()
    return tensor if tensor.stride(-1) == 1 or port.width == 1 else tensor.contiguous()


def _for_caller(tensor: Tensor, port: Port) -> Tensor:
    return tensor if tensor.dtype == port.dtype else tensor.to(port.dtype)


def _new(shape: tuple[int, ...], dtype: str) -> Tensor:
    size = prod(shape) * SIZES[dtype]
    if size < _LEAST_POOLED_BYTES:
        return _EMPTY[dtype].new_empty(shape)
    return torch.from_numpy(pool.lend(size).view(ARRAY_DTYPES[dtype]).reshape(shape))


def _new_sequence(course: Course, port: Port) -> Tensor:
    tensor = _new((course.steps, course.batch, port.width), port.kernel_dtype)
    return tensor if course.lengths is None else tensor.zero_()
