"""Chooses the route for each call: a kernel that fits it, or the eager loop."""

import sys
import traceback
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Module

from gatewright.compiler import backends, eager
from gatewright.compiler.backing import check_backed
from gatewright.compiler.eager import Step, Tensors
from gatewright.compiler.forks import compiling
from gatewright.compiler.watch import Watch
from gatewright.errors import CompileError, EagerWarning

if TYPE_CHECKING:
    from gatewright.compiler.program import Program
    from gatewright.compiler.session import Session

_MOST_KEPT = 64
_PLAIN = (Tensor, torch.nn.Parameter)


class _Variants(dict[Any, "Program | CompileError"]):
    """The programs for one module while its attributes stay as they are."""


class Scanner:
    """Runs steps over sequences, as `eager.scan` does, and keeps what it compiles. A copy starts afresh."""

    def __init__(self) -> None:
        self._watches: dict[int, tuple[Watch, _Variants]] = {}
        self._variants: dict[Any, _Variants] = {}
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Scanner, ()

    def __call__(
        self,
        module: Module,
        step: Step,
        inputs: Mapping[str, Tensor],
        state: Tensors,
        lengths: Tensor | None = None,
        reverse: bool = False,
        weights: Mapping[str, Tensor] | None = None,
        backend: str = "auto",
        autocast: torch.dtype | None = None,
    ) -> tuple[Tensors, Tensors]:
        """`weights` stand in for the module's parameters of those names. Products may use `autocast`."""
        refusal = None
        if backend != "eager" and not is_transformed():
            watch, variants = self._watch(module)
            arguments = [*inputs.values(), *state, *_with_weights(watch, weights)]
            if arguments[0].numel() and (lengths is None or lengths.any()):
                program = self._program(watch, variants, step, inputs, state, arguments, autocast)
                if not isinstance(program, CompileError):
                    return program(arguments, lengths, reverse)
                refusal = f"{type(module).__name__} does not compile: {program}"
                if backend == "compiled":
                    raise CompileError(
                        f'{refusal}. Change that, or use backend="auto"'
                    ) from program.__cause__
        if not is_transformed():
            check_backed([*module.parameters(), *module.buffers(), *(weights or {}).values()])
        if weights:
            watch = Watch(module)
            module = watch.rebound(_with_weights(watch, weights))
        results = eager.scan(module, step, inputs, state, lengths, reverse)
        # After the loop, so that a mistake in the step is reported as itself.
        if refusal and refusal not in self._warned:
            self._warned.add(refusal)
            warnings.warn(f"{refusal}. It runs as a slow Python loop", EagerWarning, _callers_level())
        return results

    def compile(self, module: Module, step: Step, inputs: Mapping[str, Tensor], state: Tensors) -> "Program":
        """The program that a call with such arguments would run."""
        watch, variants = self._watch(module)
        program = self._program(
            watch, variants, step, inputs, state, [*inputs.values(), *state, *watch.tensors]
        )
        if isinstance(program, CompileError):
            raise CompileError(str(program))
        return program

    def session(
        self, module: Module, step: Step, inputs: dict[str, Tensor], state: Tensors, int8: bool = False
    ) -> "Session":
        """Steps one at a time from `state`. `inputs` are examples, of (1, rows, width)."""
        from gatewright.compiler.session import CompiledSession, EagerSession

        try:
            if not all(tensor.is_cpu for tensor in inputs.values()):
                raise CompileError("it is not on the CPU")
            with torch.no_grad():
                program = self.compile(module, step, inputs, state)
            if program.lowered.draws:
                raise CompileError("it draws random numbers")
        except CompileError as error:
            if int8:
                raise CompileError(f"int8 needs a step that compiles, but {error}. Leave int8 off") from None
            return EagerSession(module, step, inputs, state)
        return CompiledSession(program, [*inputs.values(), *state, *self._watch(module)[0].tensors], int8)

    def explain(
        self, module: Module, step: Step, inputs: Mapping[str, Tensor], state: Tensors, backend: str
    ) -> str:
        if backend == "eager":
            return 'eager, because backend="eager"'
        try:
            program = self.compile(module, step, inputs, state)
        except CompileError as error:
            return f"eager, because {error}"
        plan, lines = program.plan, [f"compiled for {program.engine.describe()}"]
        lines += [f"  forward, {line}" for line in plan.forward.describe()]
        if plan.backward:
            lines += [f"  backward, {line}" for line in plan.backward.describe()]
            lines.append(
                f"  kept for the backward pass: {sum(a.width for a in plan.tape)} numbers a row and step"
            )
        return "\n".join(lines)

    def _watch(self, module: Module) -> tuple[Watch, _Variants]:
        found = self._watches.get(id(module))
        if found is None or not found[0].unchanged():
            with compiling:
                watch = Watch(module)
                variants = _keep(self._variants, watch.key, self._variants.pop(watch.key, _Variants()))
                found = _keep(self._watches, id(module), (watch, variants))
        return found

    def _program(
        self,
        watch: Watch,
        variants: _Variants,
        step: Step,
        inputs: Mapping[str, Tensor],
        state: Tensors,
        arguments: list[Tensor],
        autocast: torch.dtype | None = None,
    ) -> "Program | CompileError":
        count, batch = len(inputs) + len(state), arguments[0].shape[1]
        device = arguments[0].device
        for tensor in arguments:
            if tensor.device != device:
                return CompileError(f"its tensors are on both {device} and {tensor.device}")
            if type(tensor) not in _PLAIN or tensor.layout != torch.strided:
                return CompileError("it is given a sparse or subclassed tensor")
        check_backed(arguments)
        if any(tensor.shape[:-1] != (batch,) for tensor in state):
            return CompileError("a state is not (batch, width)")
        differentiate = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in arguments)
        backend = backends.choose(device, autocast)
        if backend is None:
            return CompileError(f"its tensors are on {device}, and kernels run on the CPU and on CUDA")
        key = (
            backend,
            step,
            differentiate,
            *[(name, t.shape[-1], t.dtype, differentiate and t.requires_grad) for name, t in inputs.items()],
            *[(tensor.shape[-1], tensor.dtype) for tensor in state],
            *[(t.shape, t.dtype, differentiate and t.requires_grad) for t in arguments[count:]],
        )
        program = variants.get(key)
        premises = None if program is None or isinstance(program, CompileError) else program.lowered.premises
        if program is None or (premises and not premises.hold(arguments[count:])):
            from gatewright.compiler.program import Program

            with compiling:
                try:
                    program = Program(watch, arguments[count:], step, inputs, state, differentiate)
                    backend.equip(program, arguments)
                except CompileError as error:
                    program = error.with_traceback(None)
                _keep(variants, key, program)
        return program


def _keep(kept: dict[Any, Any], key: Any, value: Any) -> Any:
    kept[key] = value
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
    return value


def _with_weights(watch: Watch, weights: Mapping[str, Tensor] | None) -> Sequence[Tensor]:
    if not weights:
        return watch.tensors
    tensors = list(watch.tensors)
    for name, tensor in weights.items():
        tensors[watch.places[name]] = tensor
    return tensors


def is_transformed() -> bool:
    """Whether torch needs to see each operation: under vmap, forward-mode gradients or any tracer."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._get_tracing_state() is not None
        or torch.compiler.is_exporting()
        or torch._C._len_torch_dispatch_stack() > 0
    )


def _callers_level() -> int:
    libraries = (str(Path(__file__).parents[1]), str(Path(torch.__file__).parent))
    frames = traceback.walk_stack(sys._getframe(1))
    return next(
        (level for level, (f, _) in enumerate(frames, 1) if not f.f_code.co_filename.startswith(libraries)), 1
    )
