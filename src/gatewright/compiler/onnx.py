"""A traced step as ONNX operators. A node is (rows, width), or (1, width) if all rows share it."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import Module

from gatewright.compiler import host
from gatewright.compiler.eager import Step
from gatewright.compiler.graph import Node, Source, ancestry, total_width
from gatewright.compiler.lower import ARRAY_DTYPES, DTYPES, Port, Vector, lower
from gatewright.compiler.trace import trace
from gatewright.compiler.watch import Watch
from gatewright.errors import CompileError

OPSET = 18


class Writer:
    """An ONNX graph in the making. Values are names; calling it adds an operator."""

    def __init__(self, outer: "Writer | None" = None) -> None:
        self.graph = onnx.GraphProto(name="step" if outer else "gatewright")
        self._root: Writer = outer._root if outer else self
        self._numbers = count()
        self._constants: dict[Any, str] = {}

    def __call__(self, operator: str, *args: Any, **attributes: Any) -> str:
        """An argument that is not a name is a constant."""
        names = [arg if isinstance(arg, str) else self.constant(arg) for arg in args]
        self.graph.node.append(helper.make_node(operator, names, [self.name(operator)], **attributes))
        return self.graph.node[-1].output[0]

    def name(self, stem: str) -> str:
        return f"{stem}_{next(self._root._numbers)}"

    def constant(self, values: Any) -> str:
        """Equal arrays are stored once, which covers tied weights."""
        array = values.detach().numpy() if isinstance(values, Tensor) else np.asarray(values)
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        known = self._root._constants
        if key not in known:
            known[key] = self.name("Constant")
            self._root.graph.initializer.append(numpy_helper.from_array(array, known[key]))
        return known[key]

    def cast(self, value: str, dtype: torch.dtype) -> str:
        return self("Cast", value, to=_element_type(dtype))

    def input(self, name: str, dtype: torch.dtype, *shape: int | str | None) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: torch.dtype, *shape: int | str | None) -> None:
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.graph.output.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def finish(self) -> bytes:
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model_gen_version(self.graph, opset_imports=opsets, producer_name="gatewright")
        return model.SerializeToString()


def _element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


Rule = Callable[..., str]
"""Takes the writer, the node and its arguments' names."""


def _number(node: Node, value: float) -> Any:
    return np.array(value, ARRAY_DTYPES[node.dtype])


def _plain(operator: str) -> Rule:
    return lambda w, n, *args: w(operator, *args)


def _truth(operator: str) -> Rule:
    return lambda w, n, a, b: w.cast(w(operator, a, b), DTYPES[n.dtype])


def _in_float32(operator: str) -> Rule:
    return lambda w, n, x: w.cast(w(operator, w.cast(x, torch.float32)), DTYPES[n.dtype])


def _expm1(w: Writer, n: Node, x: str) -> str:
    # tanh(x / 2) (exp(x) + 1), in which nothing cancels near zero.
    return w("Mul", w("Tanh", w("Mul", x, _number(n, 0.5))), w("Add", w("Exp", x), _number(n, 1)))


def _log1p(w: Writer, n: Node, x: str) -> str:
    total = w("Add", x, _number(n, 1))
    corrected = w("Mul", w("Log", total), w("Div", x, w("Sub", total, _number(n, 1))))
    extreme = w("Or", w("Equal", total, _number(n, 1)), w("Equal", total, _number(n, math.inf)))
    return w("Where", extreme, x, corrected)


def _remainder(w: Writer, n: Node, a: str, b: str) -> str:
    rest = w("Mod", a, b, fmod=1)
    return w("Where", w("Less", w("Mul", rest, b), _number(n, 0)), w("Add", rest, b), rest)


OPERATORS: dict[str, Rule] = {
    **{op: _plain(op.title()) for op in ("add", "sub", "mul", "div", "neg", "abs", "sqrt", "floor", "round")},
    **{op: _plain(op.title()) for op in ("exp", "log", "sigmoid", "tanh", "sin")},
    "maximum": _plain("Max"),
    "minimum": _plain("Min"),
    "lt": _truth("Less"),
    "le": _truth("LessOrEqual"),
    "eq": _truth("Equal"),
    "ne": lambda w, n, a, b: w.cast(w("Not", w("Equal", a, b)), DTYPES[n.dtype]),
    "where": lambda w, n, truth, a, b: w("Where", w.cast(truth, torch.bool), a, b),
    "cast": lambda w, n, x: w.cast(x, DTYPES[n.dtype]),
    "trunc": lambda w, n, x: w("Mul", w("Sign", x), w("Floor", w("Abs", x))),
    "remainder": _remainder,
    "expm1": _expm1,
    "log1p": _log1p,
    # onnxruntime has these three in float32 only, in some releases or in all.
    "erf": _in_float32("Erf"),
    "atan": _in_float32("Atan"),
    "cos": lambda w, n, x: w("Cos", x) if n.dtype == "f32" else w("Sin", w("Add", x, math.pi / 2)),
    "const": lambda w, n: w.constant(_number(n, float.fromhex(n.detail)).reshape(1, 1)),
    "count": lambda w, n: w.constant(torch.arange(n.start, n.start + n.width, dtype=DTYPES[n.dtype])[None]),
    "spread": lambda w, n, x: w("Expand", x, [1, n.width]),
    "part": lambda w, n, x: w("Slice", x, [n.start], [n.start + n.width], [1]),
    "gather": lambda w, n, x: w("Gather", x, n.detail, axis=1),
    "sum": lambda w, n, x: w("ReduceSum", x, [1]),
    "amax": lambda w, n, x: w("ReduceMax", x, [1]),
    "cumsum": lambda w, n, x: w("CumSum", x, 1),
    "reverse_cumsum": lambda w, n, x: w("CumSum", x, 1, reverse=1),
}
"""Every primitive but `read`, `join` and `product`, which need more than their arguments."""


def _has_rows(node: Node) -> bool:
    return bool(node.kinds - {"weight"})


Sources = dict[Source, tuple[str, int]]
"""The value and the width of each input and state."""


class _Region:
    """Nodes that are computed on the same rows: as many as `like` has."""

    def __init__(self, writer: Writer, slots: host.Slots, like: str, values: Mapping[Node, str]) -> None:
        self.writer, self.values = writer, dict(values)
        self.sources: Sources = {}
        self._slots, self._like = slots, like
        self._products: dict[tuple[Any, ...], str] = {}

    def compute(self, nodes: Sequence[Node]) -> None:
        w, spans = self.writer, _joined_spans(node for node in nodes if node.op == "product")
        for node in nodes:
            if node.op == "product":
                value = self._product(node, *spans[node])
            elif node.op == "join":
                value = self.join(node.args, _has_rows(node))
            elif node.op == "read" and _has_rows(node):
                value, width = self.sources[node.detail]
                value = value if node.width == width else OPERATORS["part"](w, node, value)
            elif node.op == "read":
                value = w.constant(self._weights(node.detail.number, node.start, (1, node.width), (1, 1)))
            else:
                value = OPERATORS[node.op](w, node, *(self.values[arg] for arg in node.args))
            self.values[node] = value

    def join(self, pieces: Vector, on_rows: bool = True) -> str:
        w, parts = self.writer, []
        for piece in pieces:
            parts.append(self.values[piece])
            if on_rows and not _has_rows(piece):
                parts[-1] = w("Expand", parts[-1], w("Concat", w("Shape", self._like, end=1), [1], axis=0))
        return parts[0] if len(parts) == 1 else w("Concat", *parts, axis=1)

    def _product(self, node: Node, start: int, stop: int) -> str:
        key, matrix = (node.args, node.detail, start), node.detail
        if key not in self._products:
            shape, strides = (total_width(node.args), stop - start), (matrix.row_stride, matrix.column_stride)
            block = self._weights(matrix.slot, matrix.offset + start * matrix.column_stride, shape, strides)
            # Stored as it lies in memory, so that a weight's other uses find it.
            flip = matrix.row_stride <= matrix.column_stride
            left = self.join(node.args, _has_rows(node))
            self._products[key] = self.writer("Gemm", left, block.T if flip else block, transB=int(flip))
        if node.width == stop - start:
            return self._products[key]
        first = node.start - start
        return self.writer("Slice", self._products[key], [first], [first + node.width], [1])

    def _weights(self, slot: int, offset: int, shape: tuple[int, int], strides: tuple[int, int]) -> Tensor:
        return self._slots[slot].as_strided(shape, strides, int(self._slots[slot].storage_offset()) + offset)


def _joined_spans(products: Iterable[Node]) -> dict[Node, list[int]]:
    """For each slice of a product, the columns that it covers together with its neighbours."""
    spans, last = {}, defaultdict[Any, list[int]](lambda: [-1, -1])
    for node in sorted(products, key=lambda node: node.start):
        key = (node.args, node.detail)
        if node.start > last[key][1]:
            last[key] = [node.start, node.start]
        last[key][1] = max(last[key][1], node.start + node.width)
        spans[node] = last[key]
    return spans


class OnnxStep:
    """A step with its weights as they are now. `inputs` and `state` are examples, as `trace` takes them."""

    def __init__(
        self, module: Module, step: Step, inputs: Mapping[str, Tensor], state: Sequence[Tensor] = ()
    ) -> None:
        watch = Watch(module)
        recording = trace(watch, watch.tensors, step, inputs, state, False).recording
        self._lowered = lowered = lower(recording, len(watch.tensors))
        if lowered.draws:
            raise CompileError("it draws random numbers outside training")
        self._slots = {slot: recording.memory[slot] for slot in range(len(watch.tensors))}
        for slot in recording.captured:
            self._slots[slot] = recording.memory[slot].as_strided((0,), (1,), 0)
        self._nodes = ancestry(piece for v in lowered.output_values + lowered.new_state for piece in v)
        host.replay(lowered.prelude, self._slots)

    def once(
        self, w: Writer, inputs: Sequence[str], state: Sequence[str] = ()
    ) -> tuple[list[str], list[str]]:
        """One step's outputs and new state. All values are (batch, width)."""
        lowered = self._lowered
        region = _Region(w, self._slots, inputs[0], {})
        region.sources = _sources(w, "input", inputs, lowered.inputs) | _sources(
            w, "state", state, lowered.state
        )
        region.compute(self._nodes)
        outputs = _to_ports(w, map(region.join, lowered.output_values), lowered.outputs)
        return outputs, _to_ports(w, map(region.join, lowered.new_state), lowered.state)

    def scan(
        self, w: Writer, inputs: Sequence[str], state: Sequence[str], reverse: bool = False
    ) -> tuple[list[str], list[str]]:
        """Every step's outputs and the last state, for inputs of (steps, batch, width).

        The loop holds only what both depends on the state and feeds it. The rest runs on all steps at once.
        """
        lowered, grid = self._lowered, w("Shape", inputs[0], end=2)
        new_state = [piece for vector in lowered.new_state for piece in vector]
        feeding = set(ancestry(new_state))
        carried = [node for node in self._nodes if "state" in node.kinds]
        looped = dict.fromkeys(node for node in carried if node in feeding or node.op == "read")
        late = [node for node in carried if node not in looped]
        taken = [node for node in _used(new_state, looped) if _has_rows(node) and node not in looped]
        outputs = [piece for vector in lowered.output_values for piece in vector]
        given = [node for node in _used(outputs, late) if node in looped]

        def by_step(value: str, width: int) -> str:
            return w("Reshape", value, w("Concat", grid, [width], axis=0))

        flat = [w("Flatten", value, axis=2) for value in inputs]
        outside = _Region(w, self._slots, flat[0], {})
        outside.sources = _sources(w, "input", flat, lowered.inputs)
        outside.compute([node for node in self._nodes if "state" not in node.kinds])
        if not taken:  # Scan learns the number of steps from an input.
            taken = [lowered.graph.read(Source("input", 0), 1, lowered.inputs[0].kernel_dtype)]
            outside.compute(taken)

        body = Writer(w)
        old = [body.input(w.name("State"), port.dtype, None, port.width) for port in lowered.state]
        current = {node: body.input(w.name("Taken"), DTYPES[node.dtype], None, node.width) for node in taken}
        inside = _Region(body, self._slots, old[0], outside.values | current)
        inside.sources = _sources(body, "state", old, lowered.state)
        inside.compute(list(looped))
        new = _to_ports(body, map(inside.join, lowered.new_state), lowered.state)
        for value, port in zip(new, lowered.state, strict=True):
            body.output(w.name("State"), value, port.dtype, None, port.width)
        for node in given:
            body.output(w.name("Given"), inside.values[node], DTYPES[node.dtype], None, node.width)

        sequences = [by_step(outside.values[node], node.width) for node in taken]
        last, history = [w.name("Last") for _ in state], [w.name("History") for _ in given]
        backwards = {"scan_input_directions": [1] * len(taken), "scan_output_directions": [1] * len(given)}
        options: Any = {name: flags for name, flags in backwards.items() if reverse and flags}
        options |= {"body": body.graph, "num_scan_inputs": len(taken)}
        w.graph.node.append(helper.make_node("Scan", [*state, *sequences], last + history, **options))
        outside.values |= {node: w("Flatten", v, axis=2) for node, v in zip(given, history, strict=True)}
        outside.compute(late)
        results = [by_step(outside.join(vector), total_width(vector)) for vector in lowered.output_values]
        return _to_ports(w, results, lowered.outputs), last


def _used(results: Iterable[Node], users: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys([*results, *(arg for user in users for arg in user.args)]))


def _sources(w: Writer, kind: str, values: Sequence[str], ports: Sequence[Port]) -> Sources:
    sources = {}
    for number, (value, port) in enumerate(zip(values, ports, strict=True)):
        floats = value if port.dtype.is_floating_point else w.cast(value, DTYPES[port.kernel_dtype])
        sources[Source(kind, number)] = floats, port.width
    return sources


def _to_ports(w: Writer, values: Iterable[str], ports: Sequence[Port]) -> list[str]:
    pairs = zip(values, ports, strict=True)
    return [value if port.dtype.is_floating_point else w.cast(value, port.dtype) for value, port in pairs]
