"""A `Recurrent` layer as a graph: a loop for each of its cells, over rows of unequal lengths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gatewright.compiler import Tensors
from gatewright.compiler.onnx import OnnxStep, Writer
from gatewright.layers import Recurrent
from gatewright.layers.step import CellStep
from gatewright.models import export_parts as parts
from gatewright.models import flat_state


@dataclass(frozen=True)
class _PaddedStep:
    """In the padding the state stands still, so a loop that runs backwards starts at each row's own end."""

    step: CellStep

    def __call__(self, cell: Any, inputs: Mapping[str, Tensor], state: Tensors) -> tuple[Tensors, Tensors]:
        given = dict(inputs)
        real = given.pop("real")
        outputs, new = self.step(cell, given, state)
        return outputs, tuple(torch.where(real, *pair) for pair in zip(new, state, strict=True))


def first_state(layer: Recurrent) -> dict[str, Tensor]:
    """The initial state of one row."""
    return parts.name_state(layer.cells, flat_state.initial(layer, _example(layer)[0]))


def real_positions(w: Writer, sequence: str, lengths: str) -> str:
    """(steps, batch, 1): whether each position of a sequence comes before its row's padding."""
    steps = w("Range", 0, w("Gather", w("Shape", sequence), 0), 1)
    return w("Less", w("Unsqueeze", steps, [1, 2]), w("Unsqueeze", lengths, [1]))


def write_layer(
    w: Writer, layer: Recurrent, x: str, real: str, state: Sequence[str]
) -> tuple[str, list[str]]:
    """The output and the last state, for `x` of (steps, batch, width)."""
    cells: Any = layer.cells
    directions, count = 1 + layer.bidirectional, len(cells[0].state)
    zero = _example(cells[0]).new_zeros(())
    last: list[str] = []
    below: list[list[str]] = []
    for depth in range(layer.num_layers):
        outputs = []
        for index in range(depth * directions, (depth + 1) * directions):
            cell = cells[index]
            example = {"x": _example(cell), "real": torch.ones(1, 1, 1, dtype=torch.bool)}
            first = dict(zip(cell.state, cell.initial_state(example["x"][0]), strict=True))
            lower = below[index - directions] if depth else []
            example |= {f"{name}_below": first[name][None] for name in cell.below if depth}
            step = _PaddedStep(CellStep(tuple(cell.below), layer.zoneout))
            (y, *kept), final = OnnxStep(cell, step, example, list(first.values())).scan(
                w, [x, real, *lower], state[index * count : (index + 1) * count], bool(index % directions)
            )
            outputs.append(y)
            below.append(kept)
            last += final
        y = w("Concat", *outputs, axis=2)
        if layer.shortcuts:
            shortcut = layer.shortcuts[depth]
            y = w("Add", y, w("MatMul", x, shortcut.weight.T) if isinstance(shortcut, nn.Linear) else x)
        x = y
    return w("Where", real, x, zero), last


def bundle_layer(layer: Recurrent) -> parts.Bundle:
    state, dtype = first_state(layer), _example(layer).dtype
    axes = ("batch", "steps") if layer.batch_first else ("steps", "batch")

    def turned(value: str) -> str:
        return w("Transpose", value, perm=[1, 0, 2]) if layer.batch_first else value

    w = Writer()
    x = turned(w.input("x", dtype, *axes, layer.input_size))
    real = real_positions(w, x, w.input("lengths", torch.int64, "batch"))
    y, last = write_layer(w, layer, x, real, parts.take_state(w, state))
    w.output("y", turned(y), dtype, *axes, layer.output_size)
    parts.give_state(w, state, last)
    graph = w.finish()
    files = {"model.onnx": graph} | parts.state_file(state)
    return parts.Bundle({"kind": "layer", "state": list(state)}, files, _check(graph, layer, state))


def _check(graph: bytes, layer: Recurrent, first: dict[str, Tensor]) -> float:
    check = parts.Check(graph)
    for steps, batch in parts.CHECKED_SHAPES:
        state, named = None, {name: part.expand(batch, -1) for name, part in first.items()}
        for lengths in (torch.full((batch,), steps), torch.randint(steps, (batch,)) + 1):
            grid = (batch, steps) if layer.batch_first else (steps, batch)
            x = torch.randn(*grid, layer.input_size, dtype=_example(layer).dtype)
            inputs = {"x": x, "lengths": lengths} | named
            y, state = layer(x, state, lengths)
            named = parts.name_state(layer.cells, flat_state.cell_by_cell(state))
            check(inputs, {"y": y} | parts.as_next(named))
    return check.difference


def _example(module: Any) -> Tensor:
    return next(module.parameters(), torch.empty(0)).new_zeros(1, 1, module.input_size)
