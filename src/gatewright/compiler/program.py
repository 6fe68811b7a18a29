"""A compiled step, run forward or backward over a sequence."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gatewright.compiler import eager, host
from gatewright.compiler.autograd import Scan
from gatewright.compiler.backing import check_backed, plain, whole
from gatewright.compiler.eager import Step, Tensors
from gatewright.compiler.engine import Course, Engine
from gatewright.compiler.lower import lower
from gatewright.compiler.plan import plan
from gatewright.compiler.tensors import for_caller, for_kernel
from gatewright.compiler.trace import trace
from gatewright.compiler.watch import Watch, rebind


class Program:
    """It takes the inputs, the state and the module's tensors, and gives the outputs and the state."""

    engine: Engine
    """A back end supplies it, from `lowered` and `plan`."""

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

        self.device = device = next(iter(inputs.values())).device
        read = set(kernels.forward.slots)
        epilogue, late = host.needed(lowered.epilogue, [v.slot for v in lowered.tensor_gradients if v])
        if kernels.backward:
            read.update(kernels.backward.slots, late)
        prelude, read = host.needed(lowered.prelude, read)
        self._prelude, self._epilogue = host.moved(prelude, device), host.moved(epilogue, device)
        self._own_slots = [slot for slot in range(len(tensors)) if slot in read]
        self._captured = {slot: whole(recording.memory[slot]) for slot in recording.captured if slot in read}
        widest = max(port.width for port in lowered.outputs + lowered.state)
        self._zeros = torch.zeros(widest, dtype=torch.float64, device=device)
        lowered.graph.forget()

    def __call__(
        self, arguments: Sequence[Tensor], lengths: Tensor | None, reverse: bool
    ) -> tuple[Tensors, Tensors]:
        steps, batch, _ = arguments[0].shape
        course = self.engine.course(steps, batch, lengths, reverse)
        if self.plan.backward is None:
            results = self.run_forward(course, arguments, self.slots(arguments), None)
        else:
            results = Scan.apply(self, course, *arguments)
        count = len(self.lowered.outputs)
        return results[:count], results[count:]

    def slots(self, arguments: Sequence[Tensor]) -> host.Slots:
        slots = {slot: plain(arguments[self._tensor_start + slot]) for slot in self._own_slots}
        for slot, tensor in self._captured.items():
            check_backed((tensor,))
            slots[slot] = tensor.to(self.device)
        if self._prelude:
            with torch.no_grad():
                host.replay(self._prelude, slots)
        return slots

    def run_forward(
        self,
        course: Course,
        arguments: Sequence[Tensor],
        slots: host.Slots,
        tape: Tensor | None,
        noise: Sequence[Tensor] = (),
    ) -> Tensors:
        """Without `noise`, the engine draws what the step needs."""
        lowered, engine, count = self.lowered, self.engine, len(self._names)
        if lowered.draws and not noise:
            noise = engine.noise(course, lowered.draws)
        taken = list(map(for_kernel, [*arguments[:count], *noise], self._taken))
        first = list(map(for_kernel, arguments[count : self._tensor_start], lowered.state))
        outputs = [engine.new_sequence(course, port) for port in lowered.outputs]
        last = [engine.new((course.batch, port.width), port.kernel_dtype) for port in lowered.state]
        engine.run(course, False, tape, taken + outputs + first + last, slots)
        return tuple(map(for_caller, outputs + last, lowered.outputs + lowered.state))

    def run_backward(
        self,
        course: Course,
        upstream: Sequence[Tensor | None],
        slots: host.Slots,
        tape: Tensor,
    ) -> list[Tensor | None]:
        lowered, engine, count = self.lowered, self.engine, len(self.lowered.outputs)
        # Autograd's all-zero tensors have no memory.
        upstream = [
            None if gradient is None or gradient._is_zerotensor() else gradient for gradient in upstream
        ]
        check_backed([tape, *slots.values(), *(gradient for gradient in upstream if gradient is not None)])
        given = [
            self._zero(index < count) if gradient is None else for_kernel(gradient, port)
            for index, (gradient, port) in enumerate(
                zip(upstream, lowered.outputs + lowered.state, strict=True)
            )
        ]
        to_inputs = [
            engine.new_sequence(course, port) if vector else self._zero(True)
            for vector, port in zip(lowered.input_gradients, lowered.inputs, strict=True)
        ]
        to_state = [engine.new((course.batch, port.width), port.kernel_dtype) for port in lowered.state]
        slots = slots | {
            slot: engine.new(shape, lowered.graph.dtype) for slot, shape in lowered.totals.items()
        }
        engine.run(course, True, tape, given[:count] + to_inputs + given[count:] + to_state, slots)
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
