"""A compiled step, run forward or backward over a sequence."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from gatewright.compiler import eager, host
from gatewright.compiler.autograd import Scan
from gatewright.compiler.cpu import threads
from gatewright.compiler.cpu.division import divide
from gatewright.compiler.cpu.launch import Launch, Routine
from gatewright.compiler.cpu.tensors import addresses, for_caller, for_kernel, new
from gatewright.compiler.eager import Step, Tensors, Visits
from gatewright.compiler.lower import Port, lower
from gatewright.compiler.plan import plan
from gatewright.compiler.trace import trace
from gatewright.compiler.watch import Watch, rebind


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
            results = Scan.apply(self, course, *arguments)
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
        taken = list(map(for_kernel, sequences, self._taken))
        first = list(map(for_kernel, arguments[count : self._tensor_start], lowered.state))
        outputs = [_new_sequence(course, port) for port in lowered.outputs]
        last = [new((course.batch, port.width), port.kernel_dtype) for port in lowered.state]
        self._run(self.forward, course.forward, tape, taken + outputs + first + last, slots)
        return tuple(map(for_caller, outputs + last, lowered.outputs + lowered.state))

    def run_backward(
        self,
        course: Course,
        upstream: Sequence[Tensor | None],
        slots: host.Slots,
        tape: int,
    ) -> list[Tensor | None]:
        lowered, count = self.lowered, len(self.lowered.outputs)
        assert self.backward and course.backward
        given = [
            # Autograd's all-zero tensors have no memory.
            for_kernel(gradient, port)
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
        to_state = [new((course.batch, port.width), port.kernel_dtype) for port in lowered.state]
        slots = slots | {slot: new(shape, lowered.graph.dtype) for slot, shape in lowered.totals.items()}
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
        routine.run(launch, tape, addresses(tensors, map(slots.__getitem__, routine.slots)))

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


def _whole(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def _new_sequence(course: Course, port: Port) -> Tensor:
    tensor = new((course.steps, course.batch, port.width), port.kernel_dtype)
    return tensor if course.lengths is None else tensor.zero_()
