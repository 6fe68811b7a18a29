"""A traced step as ONNX operators. A node is (rows, width), or (1, width) if all rows share it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import helper
from torch import Tensor
from torch.nn import Module

from gatewright.compiler import host
from gatewright.compiler.eager import Step
from gatewright.compiler.graph import Node, Source, ancestry, total_width
from gatewright.compiler.lower import DTYPES, Port, Vector, lower
from gatewright.compiler.onnx.operators import OPERATORS
from gatewright.compiler.onnx.writer import Writer
from gatewright.compiler.trace import trace
from gatewright.compiler.watch import Watch
from gatewright.errors import CompileError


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
