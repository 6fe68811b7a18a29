"""Runs a step once and writes down torch's operations, those of autograd's backward pass included."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gatewright.compiler.eager import Step
from gatewright.compiler.rewrites import rewritten
from gatewright.errors import CompileError

AUTOGRAD = "in the step's gradient"
"""The `line` of an operation that torch's own derivatives call."""

_NOT_THE_CELL = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
_READS_VALUES = {"tolist", "numpy", "__array__", "item", "__bool__", "__int__", "__float__", "__index__"}


class View(NamedTuple):
    """A tensor of the recording. Views of one memory share a `slot`, so aliasing needs no other account."""

    slot: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    reading: tuple[bool, bool] | None = None
    """If it reads the slot's memory as another dtype or sign: whether conjugated, and whether negated."""


class Call(NamedTuple):
    """One operation, with views in place of its tensors."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[View | None, ...]
    line: str

    @property
    def name(self) -> str:
        return self.function.overloadpacket.__name__

    @property
    def mutates(self) -> bool:
        return self.function._schema.is_mutable

    @property
    def random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.function.tags

    @property
    def views(self) -> list[View]:
        found: list[View] = []
        substitute((self.args, tuple(self.kwargs.values())), View, found.append)
        return found


@dataclass
class Recording:
    """A step on a batch of `rows`. The first slots are the module's tensors, in order."""

    rows: int
    tensor_count: int
    memory: list[Tensor] = field(default_factory=list)
    captured: list[int] = field(default_factory=list)
    forward: list[Call] = field(default_factory=list)
    backward: list[Call] = field(default_factory=list)
    inputs: list[View] = field(default_factory=list)
    state: list[View] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    new_state: list[View] = field(default_factory=list)
    upstream: list[View | None] = field(default_factory=list)
    """The gradients given for the outputs and the new state."""
    gradients: list[View | None] = field(default_factory=list)
    """The gradients found for the inputs, the state and the module's tensors."""


def substitute(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Nested arguments with `change` applied to each one of a `kind`."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, list | tuple):
        return [substitute(item, kind, change) for item in value]
    if isinstance(value, dict):
        return {name: substitute(item, kind, change) for name, item in value.items()}
    return value


def record(
    module: Module,
    tensors: Sequence[Tensor],
    step: Step,
    inputs: Mapping[str, Tensor],
    state: Sequence[Tensor],
    differentiate: bool,
) -> Recording:
    """`tensors` are the module's own, each contiguous in a memory of its own, as are inputs and state."""
    recording = Recording(len(state[0] if state else next(iter(inputs.values()))), len(tensors))
    recorder = _Recorder(recording)
    for tensor in tensors:
        recorder.view(tensor)
    recording.inputs = [recorder.view(tensor) for tensor in inputs.values()]
    recording.state = [recorder.view(tensor) for tensor in state]
    with torch.set_grad_enabled(differentiate), _Functions(), recorder:
        # Copies, because autograd lets no step change a leaf in place.
        copies = {name: tensor.clone() for name, tensor in inputs.items()}
        outputs, new_state = step(module, copies, tuple(tensor.clone() for tensor in state))
    recording.outputs = [recorder.argument(tensor) for tensor in outputs]
    recording.new_state = [recorder.argument(tensor) for tensor in new_state]
    if differentiate:
        recorder.calls = recording.backward
        _record_backward(recorder, [*outputs, *new_state], [*inputs.values(), *state, *tensors])
    return recording


def _record_backward(recorder: "_Recorder", results: list[Tensor], leaves: list[Tensor]) -> None:
    recording = recorder.recording
    upstream = [torch.ones(r.shape, dtype=r.dtype) if r.requires_grad else None for r in results]
    recording.upstream = [None if tensor is None else recorder.view(tensor) for tensor in upstream]
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    found: dict[int, Tensor | None] = {}
    loss = _Seed.apply(upstream, *results)
    recorder.view(loss)
    if loss.requires_grad and wanted:
        with recorder:
            found = dict(
                zip(map(id, wanted), torch.autograd.grad(loss, wanted, allow_unused=True), strict=True)
            )
    gradients = (found.get(id(leaf)) for leaf in leaves)
    recording.gradients = [None if tensor is None else recorder.argument(tensor) for tensor in gradients]


class _Seed(torch.autograd.Function):
    """Feeds gradients in. Passing them as `grad_outputs` would import SymPy, which takes half a second."""

    @staticmethod
    def forward(ctx: Any, upstream: list[Tensor | None], *results: Tensor) -> Tensor:
        ctx.upstream = upstream
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.upstream


class _Recorder(TorchDispatchMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording
        self.calls = recording.forward
        self._slots: dict[Any, int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first call imports torch._dynamo, which takes over a second.

    def view(self, tensor: Tensor) -> View:
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            raise CompileError(f"it uses a sparse or subclassed tensor {_line()}")
        storage = tensor.untyped_storage()
        if storage not in self._slots:
            self._slots[storage] = len(self.recording.memory)
            self.recording.memory.append(tensor)
        slot, offset = self._slots[storage], int(tensor.storage_offset())
        own, usual = ((t.dtype, t.is_conj(), t.is_neg()) for t in (tensor, self.recording.memory[slot]))
        reading = None if own == usual else own[1:]
        return View(slot, tuple(tensor.shape), tensor.stride(), offset, tensor.dtype, reading)

    def argument(self, tensor: Tensor) -> View:
        count = len(self.recording.memory)
        view = self.view(tensor)
        if view.slot == count:
            if tensor.requires_grad:
                raise CompileError(f"it trains a tensor that is no attribute of the cell {_line()}")
            self.recording.captured.append(view.slot)
        return view

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        line = _line()
        arguments, keywords = substitute((args, kwargs), Tensor, self.argument)
        call = Call(func, tuple(arguments), keywords, (), line)
        if call.mutates and any(view.slot in self.recording.captured for view in call.views[:1]):
            raise CompileError(f"`{call.name}` changes a tensor from outside the step {line}")
        if call.random:
            # Tracing must not draw from the user's generator.
            with torch.random.fork_rng(devices=[]):
                result = func(*args, **kwargs)
        else:
            result = func(*args, **kwargs)
        results = result if isinstance(result, tuple | list) else (result,)
        if not all(item is None or isinstance(item, Tensor) for item in results):
            if not call.views:
                return result
            raise CompileError(f"`{call.name}` turns a tensor into a Python value {line}")
        count = len(self.recording.memory)
        views = tuple(None if item is None else self.view(item) for item in results)
        changes_values = call.mutates and torch.Tag.inplace_view not in func.tags
        if changes_values or len(self.recording.memory) > count:
            self.calls.append(call._replace(results=views))
        return result


class _Functions(TorchFunctionMode):
    """Applies the rewrites, and stops Python from reading values: it would be frozen at what it saw."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READS_VALUES:
            raise CompileError(f"`{name.strip('_')}` turns a tensor into a Python value {_line()}")
        if name in ("register_hook", "__set__"):
            raise CompileError(f"it sets a hook or an attribute on a tensor {_line()}")
        result = rewritten(func, args, kwargs or {})
        return func(*args, **(kwargs or {})) if result is None else result


def _line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _record_backward.__code__:
        if frame.f_code is record.__code__:
            return "in the step's results"
        if not frame.f_code.co_filename.startswith(_NOT_THE_CELL):
            return f"at {frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return AUTOGRAD
