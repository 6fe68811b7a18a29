"""Sorts a recording into work on rows, which becomes a graph, and work on weights, which stays with torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

from gatewright.compiler.contract import Total, Weight
from gatewright.compiler.graph import Graph, Matrix, Node, OuterSum, Source
from gatewright.compiler.indexing import INDEX_ARGUMENT, INDEXING
from gatewright.compiler.operations import DRAWS, FILLS, MOVES, RULES
from gatewright.compiler.premises import Premises
from gatewright.compiler.record import AUTOGRAD, Call, Recording, View, substitute
from gatewright.compiler.symbols import Algebra, Names, Symbol, names_of
from gatewright.errors import CompileError

DTYPES = {"f32": torch.float32, "f64": torch.float64}
ARRAY_DTYPES = {"f32": np.float32, "f64": np.float64}
_LOGIC = {f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")}
_LINEAR = {"clone", "neg", "mul", "where", "masked_fill", "_to_copy"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "isnan", "isinf"}

Vector = tuple[Node, ...]


class Port(NamedTuple):
    """A tensor that a kernel takes or gives for each row; truth values and integers cross as floats."""

    width: int
    dtype: torch.dtype
    kernel_dtype: str


class Draw(NamedTuple):
    """Random numbers that torch draws before the kernel runs, which reads them as a further input."""

    method: str
    args: tuple[Any, ...]
    port: Port


@dataclass
class Lowered:
    """A step as a graph. Gradients are None where there is none."""

    graph: Graph
    inputs: list[Port] = field(default_factory=list)
    state: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    output_values: list[Vector] = field(default_factory=list)
    new_state: list[Vector] = field(default_factory=list)
    input_gradients: list[Vector | None] = field(default_factory=list)
    state_gradients: list[Vector | None] = field(default_factory=list)
    tensor_gradients: list[View | None] = field(default_factory=list)
    outer_sums: list[OuterSum] = field(default_factory=list)
    totals: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each slot that outer sums fill."""
    prelude: list[Call] = field(default_factory=list)
    epilogue: list[Call] = field(default_factory=list)
    premises: Premises | None = None


def lower(recording: Recording, tensor_count: int) -> Lowered:
    return _Lowering(recording, tensor_count).run()


class _Lowering:
    def __init__(self, recording: Recording, tensor_count: int) -> None:
        self.recording = recording
        first = recording.inputs[0].dtype
        self.graph = Graph("f64" if first == torch.float64 else "f32")
        self.algebra = Algebra(self.graph, recording.rows)
        self.lowered = Lowered(self.graph)
        self.names: dict[int, Names] = {}
        self.summed: set[int] = set()
        self.fixed: list[View] = []
        self.frozen = set(range(tensor_count))
        self.new_slots = count(len(recording.memory))

    def run(self) -> Lowered:
        recording, lowered = self.recording, self.lowered
        lowered.inputs = [self._source("input", *pair) for pair in enumerate(recording.inputs)]
        lowered.state = [self._source("state", *pair) for pair in enumerate(recording.state)]
        for call in recording.forward:
            self._lower(call)
            if self.summed:
                raise CompileError(f"`{call.name}` mixes the rows of the batch {call.line}")
        lowered.outputs = list(map(self._port, recording.outputs))
        lowered.output_values = list(map(self._vector, recording.outputs))
        lowered.new_state = list(map(self._vector, recording.new_state))
        if list(map(self._port, recording.new_state)) != lowered.state:
            raise CompileError("a state comes back with another dtype than `initial_state` gives it")
        if recording.gradients:
            self._lower_backward()
        if self.fixed:
            lowered.premises = Premises(recording, lowered.prelude, self.fixed)
        return lowered

    def _lower_backward(self) -> None:
        recording, lowered = self.recording, self.lowered
        outputs, inputs, states = len(recording.outputs), len(recording.inputs), len(recording.state)
        for index, view in enumerate(recording.upstream):
            if view and index < outputs:
                self._source("output_gradient", index, view)
            elif view:
                self._source("state_gradient", index - outputs, view)
        for call in recording.backward:
            self._lower(call)
        vectors = [view and self._vector(view) for view in recording.gradients[: inputs + states]]
        lowered.input_gradients, lowered.state_gradients = vectors[:inputs], vectors[inputs:]
        lowered.tensor_gradients = recording.gradients[inputs + states :]
        if any(view and view.slot in self.names for view in lowered.tensor_gradients):
            raise CompileError("a weight's gradient is not a plain sum over the batch")

    def _lower(self, call: Call) -> None:
        name = call.name.removesuffix("_")
        slots = {view.slot for view in call.views}
        batch_sized = any(view and self.recording.rows in view.shape for view in call.results)
        has_rule = name in RULES or name in INDEXING or name in MOVES or name in FILLS or call.random
        try:
            if "out" in call.kwargs or (call.mutates and name == call.name):
                raise CompileError("writes to its arguments")
            if slots & self.summed:
                self._after_sum(call, name, slots)
            elif slots & self.names.keys() or (batch_sized and has_rule):
                self._on_rows(call, name)
            elif call.random:
                raise CompileError("draws numbers that all rows share (for weights, use `weight_drop`)")
            else:
                self._before_rows(call)
        except CompileError as error:
            raise CompileError(f"`{call.name}` {error} {call.line}") from None

    def _before_rows(self, call: Call) -> None:
        if call.mutates and call.args[0].slot in self.frozen:
            raise CompileError("changes a weight or a buffer")
        if torch.Tag.dynamic_output_shape in call.function.tags:
            masks = [view for view in call.views[1:] if view.dtype in (torch.bool, torch.uint8)]
            for view in masks if call.name in ("index", "masked_select") else call.views:
                self._fixed(view)
        self.lowered.prelude.append(call)

    def _fixed(self, view: View) -> torch.Tensor:
        """The values of an index or a mask, which the kernel will take for granted."""
        if view.slot in self.names or view.slot in self.summed:
            raise CompileError("has an index or a mask that depends on the input or the state")
        premise = Premises(self.recording, self.lowered.prelude, [view])
        if any(self.recording.memory[slot].is_floating_point() for slot in premise.own_slots):
            raise CompileError("has an index or a mask that depends on a weight's values")
        self.fixed.append(view)
        self.frozen.add(view.slot)
        return premise.values[view]

    def _after_sum(self, call: Call, name: str, slots: set[int]) -> None:
        # This runs once, on the sum over all steps, so it must be linear, as torch's own derivatives are.
        if slots & self.names.keys() or not (call.line == AUTOGRAD or name in _LINEAR):
            raise CompileError("is applied to a sum over the batch")
        if call.mutates and (slot := call.args[0].slot) not in self.summed:
            # The forward pass made it once, and the backward pass may run twice.
            first = self.recording.memory[slot]
            view = View(slot, tuple(first.shape), first.stride(), 0, first.dtype)
            self.lowered.epilogue.append(Call(torch.ops.aten.clone.default, (view,), {}, (view,), call.line))
        self.summed.update(view.slot for view in call.results if view)
        self.lowered.epilogue.append(call)

    def _on_rows(self, call: Call, name: str) -> None:
        if call.mutates and call.args[0].slot not in self.names:
            raise CompileError("changes a weight or a buffer")
        first = next(view for view in call.results if view)
        truth = first.dtype == torch.bool
        kinds = [self._kernel_dtype(view.dtype) for view in (call.views if truth else [first])]
        self.algebra.dtype = max(kinds, default=self.graph.dtype)
        indexing = name in INDEXING and not self._index_varies(call, name)
        if indexing and (place := INDEX_ARGUMENT.get(name)):
            index = substitute(call.args[place], View, self._fixed)
            call = call._replace(args=(*call.args[:place], index, *call.args[place + 1 :]))
        args, kwargs = substitute((call.args, call.kwargs), View, self._symbol)
        name = _LOGIC.get(name, name) if truth else name
        values: Any
        if call.random:
            values = self._draw(call, first)
        elif name in FILLS:
            value = FILLS[name](*args)
            values = value.apply("cast") if isinstance(value, Symbol) else self.algebra.constant(value)
        elif name in MOVES:
            moved = call.function(*substitute(args, Symbol, lambda s: torch.tensor(s.names)), **kwargs)
            values = substitute(moved, torch.Tensor, lambda names: Symbol(self.algebra, names.numpy()))
        elif indexing or name in RULES:
            values = _by_rule((INDEXING if indexing else RULES)[name], args, kwargs)
        else:
            raise CompileError("is not among the operations that it compiles")
        values = values if type(values) in (tuple, list) else [values]
        for view, value in zip(call.results, values, strict=True):
            if view and isinstance(value, Total):
                self._total(view, value, call)
            elif view and prod(view.shape):
                if truth and name not in _COMPARISONS and name not in MOVES:
                    value = value.apply("ne", 0)
                elif not view.dtype.is_floating_point and name in ("_to_copy", "to", "copy"):
                    value = value.apply("trunc")
                self._write(view, value.names)

    def _index_varies(self, call: Call, name: str) -> bool:
        """Whether the kernel itself can find the places: one in each vector, or those of a mask."""
        if name == "index_put":
            x, (mask, *others), value = call.args[:3]
            return not others and (mask.dtype, mask.shape, value.shape) == (torch.bool, x.shape, ())
        return name in RULES and call.args[2].shape[call.args[1]] == 1

    def _draw(self, call: Call, view: View) -> Symbol:
        method, args = DRAWS[call.name](*call.args) if call.name in DRAWS else ("", ())
        if method == "bernoulli_" and isinstance(args[0], View) and args[0].dtype == view.dtype:
            uniform = call._replace(function=torch.ops.aten.uniform_.default, args=call.args[:1])
            return self._draw(uniform, view) < self._symbol(args[0])
        if not method or any(isinstance(arg, View) for arg in args) or call.kwargs.get("generator"):
            raise CompileError("draws from a distribution that it cannot sample ahead")
        if view.shape[:1] != (self.recording.rows,) or view.strides != torch.empty(view.shape).stride():
            raise CompileError("draws numbers that are not laid out by row")
        flat = view._replace(shape=(view.shape[0], prod(view.shape[1:])))
        source = Source("input", len(self.lowered.inputs) + len(self.lowered.draws))
        self.lowered.draws.append(Draw(method, args, self._port(flat)))
        return Symbol(self.algebra, self._rows_of(source, self._port(flat)).reshape(view.shape))

    def _total(self, view: View, total: Total, call: Call) -> None:
        dtype = DTYPES[self.graph.dtype]
        direct = total.terms == 1 and view == _contiguous(view.slot, view.shape, dtype)
        slot = view.slot if direct else next(self.new_slots)
        self.lowered.totals[slot] = view.shape if direct else (total.terms, *view.shape)
        self.lowered.outer_sums += [
            OuterSum(block.left, block.right, Matrix(slot, block.offset, block.row_stride, 1))
            for block in total.blocks
        ]
        if not direct:
            terms = _contiguous(slot, self.lowered.totals[slot], dtype)
            add_up = Call(
                torch.ops.aten.sum.dim_IntList, (terms, [0]), {"dtype": view.dtype}, (view,), call.line
            )
            self.lowered.epilogue.append(add_up)
        self.summed.add(view.slot)

    def _kernel_dtype(self, dtype: torch.dtype) -> str:
        if dtype.is_complex or (dtype.is_floating_point and dtype not in DTYPES.values()):
            raise CompileError(f"works in {dtype}, where kernels have float32 and float64")
        return self.graph.dtype if dtype == torch.bool else "f32" if dtype == torch.float32 else "f64"

    def _port(self, view: View) -> Port:
        if len(view.shape) != 2 or view.shape[0] != self.recording.rows or not view.shape[1]:
            raise CompileError("an input, output or state is not (batch, width)")
        return Port(view.shape[1], view.dtype, self._kernel_dtype(view.dtype))

    def _rows_of(self, source: Source, port: Port) -> Names:
        node = self.graph.read(source, port.width, port.kernel_dtype)
        return names_of(node, port.width) | np.arange(1, self.recording.rows + 1)[:, None]

    def _source(self, kind: str, number: int, view: View) -> Port:
        self._write(view, self._rows_of(Source(kind, number), self._port(view)))
        return self._port(view)

    def _vector(self, view: View) -> Vector:
        port, names = self._port(view), self._symbol(view).names
        try:
            pieces = self.algebra.pieces(self.algebra.one_row(names, 0, ordered=True)[0])
        except CompileError as error:
            raise CompileError(f"the step {error}") from None
        return tuple(self.graph.cast(piece, port.kernel_dtype) for piece in pieces)

    def _write(self, view: View, names: Names) -> None:
        if view.reading:
            raise CompileError("writes a tensor's memory as another dtype or sign")
        if view.slot not in self.names:
            memory = self.recording.memory[view.slot]
            self.names[view.slot] = np.zeros(
                memory.untyped_storage().nbytes() // memory.element_size(), np.int64
            )
        _strided(self.names[view.slot], view)[...] = names

    def _symbol(self, view: View) -> Symbol:
        if view.reading and (view.slot in self.names or any(view.reading)):
            raise CompileError("reads a tensor's memory as another dtype or sign")
        if view.slot in self.names:
            return Symbol(self.algebra, _strided(self.names[view.slot], view).copy())
        self.frozen.add(view.slot)
        return Weight(self.algebra, view, self._weight_names)

    def _weight_names(self, view: View) -> Names:
        dtype = self._kernel_dtype(view.dtype)
        distinct = tuple(
            size if stride else min(size, 1) for size, stride in zip(view.shape, view.strides, strict=True)
        )
        slot, offset, own = view.slot, view.offset, view._replace(shape=distinct)
        strides = [stride for size, stride in zip(distinct, view.strides, strict=True) if size > 1]
        if view.dtype != DTYPES[dtype] or strides[-1:] not in ([], [1]):
            copy = _contiguous(next(self.new_slots), distinct, DTYPES[dtype])
            keywords = {"dtype": copy.dtype, "memory_format": torch.contiguous_format}
            self.lowered.prelude.append(Call(torch.ops.aten._to_copy.default, (own,), keywords, (copy,), ""))
            slot, offset, own = copy.slot, 0, copy
        span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(distinct, own.strides, strict=True))
        names = names_of(self.graph.read(Source("weight", slot), span, dtype, offset), span)
        return np.broadcast_to(_strided(names, own._replace(offset=0)), view.shape)


def _by_rule(rule: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return rule(*args, **kwargs)
    except (TypeError, ValueError):
        raise CompileError("has arguments that it does not compile") from None


def _strided(memory: Names, view: View) -> Names:
    strides = [stride * memory.itemsize for stride in view.strides]
    return np.lib.stride_tricks.as_strided(memory[view.offset :], view.shape, strides)


def _contiguous(slot: int, shape: tuple[int, ...], dtype: torch.dtype) -> View:
    return View(slot, shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))), 0, dtype)
