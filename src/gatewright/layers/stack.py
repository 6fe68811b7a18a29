"""Runs cells in layers and in both directions: what `Recurrent` and the drop-ins share."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from gatewright.cells import Cell
from gatewright.compiler import Scanner, Tensors
from gatewright.compiler.backing import check_fits
from gatewright.layers import cudnn
from gatewright.layers.arguments import ArgumentError, Layout
from gatewright.layers.step import CellStep

_MANY_ROWS = 4096


class Stack(torch.nn.Module):
    """Abstract. Cells are numbered as torch numbers its states: by layer, then by direction."""

    input_size: int
    num_layers: int
    batch_first: bool
    bidirectional: bool
    dropout: float
    backend: str = "auto"
    _scanner: Scanner

    def _all_cells(self) -> Sequence[Cell]:
        raise NotImplementedError

    def _dtype(self) -> torch.dtype | None:
        """The dtype that the weights call for."""
        raise NotImplementedError

    def _weights(self, index: int) -> Mapping[str, Tensor] | None:
        """Tensors that stand in for a cell's parameters during one call."""
        return None

    def _step(self, kept: tuple[str, ...]) -> CellStep:
        return CellStep(kept)

    def _shortcut(self, layer: int, x: Tensor, y: Tensor, layout: Layout) -> Tensor:
        return y

    def _drop(self, y: Tensor) -> Tensor:
        return F.dropout(y, self.dropout)

    def _scan(
        self,
        index: int,
        step: CellStep,
        inputs: dict[str, Tensor],
        state: Tensors,
        lengths: Tensor | None,
        reverse: bool,
        autocast: torch.dtype | None,
    ) -> tuple[Tensors, Tensors]:
        cell, weights, x = self._all_cells()[index], self._weights(index), inputs["x"]
        if self.backend == "auto" and cudnn.suits(x):
            plain = step == CellStep() and len(inputs) == 1 and lengths is None and autocast is None
            if plain and cudnn.takes(cell, x):
                return cudnn.scan(cell, x, state, reverse, weights)
        return self._scanner(cell, step, inputs, state, lengths, reverse, weights, self.backend, autocast)

    def _call(self, *arguments: Any) -> Any:
        # Torch 2.11's `is_exporting()` is true under `torch.compile` too.
        if torch.compiler.is_dynamo_compiling() and not torch.compiler._is_exporting_flag:
            return torch.compiler.disable(self._checked_call)(*arguments)
        return self._checked_call(*arguments)

    def _checked_call(
        self, x: Any, state: Any, lengths: Any, reset: Any, all_states: bool, further: Mapping[str, Any]
    ) -> Any:
        layout = Layout(x, lengths, self.input_size, self.batch_first)
        dtype = self._dtype() or layout.x.dtype
        device = layout.x.device.type
        known = device in ("cpu", "cuda") or torch.amp.is_autocast_available(device)  # 2.11 cannot trace this
        autocast = known and torch.is_autocast_enabled(device)
        if autocast:
            layout.x = layout.x.to(dtype)
        elif layout.x.dtype != dtype:
            raise ArgumentError(f"the input `x` is {layout.x.dtype} but the weights are {dtype}: convert one")
        cells, batch = self._all_cells(), layout.x.shape[1]
        if batch > _MANY_ROWS and layout.x.is_cpu:
            size = batch * sum(cells[0].state_sizes()) * len(cells) * dtype.itemsize
            check_fits(2 * size, f"the state of {batch:,} rows", "use a smaller batch")
        inputs = (
            self._further_inputs(layout, cells[0], reset, further) if further or reset is not None else {}
        )
        states = self._initial_states(layout, cells, state)
        if autocast:
            # Errors in a state would add up, so only a GPU kernel's products take the narrow dtype.
            narrow = torch.get_autocast_dtype(device)
            with torch.autocast(device, enabled=False):
                y, finals, history = self._run(layout, cells, inputs, states, all_states, narrow)
        else:
            y, finals, history = self._run(layout, cells, inputs, states, all_states)
        final = _stacked(finals) if layout.batched else tuple(s.squeeze(1) for s in _stacked(finals))
        results = [final, tuple(map(layout.restore_steps, _stacked(history)))] if all_states else [final]
        return layout.restore_output(y), *(tensors if len(tensors) > 1 else tensors[0] for tensors in results)

    def _further_inputs(
        self, layout: Layout, cell: Cell, reset: Any, further: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        for name in further.keys() - set(cell.inputs):
            known = ", ".join(cell.inputs) or "none"
            raise ArgumentError(f"{type(cell).__name__} takes no input `{name}`; its further inputs: {known}")
        inputs = {name: layout.per_step(name, value) for name, value in further.items() if value is not None}
        if reset is not None:
            inputs["reset"] = layout.per_step("reset", reset).bool()
            if inputs["reset"].shape[-1] != 1:
                raise ArgumentError("`reset` must have one flag for each position of the input")
        return inputs

    def _initial_states(self, layout: Layout, cells: Sequence[Cell], state: Any) -> list[Tensors]:
        like = layout.x.new_empty(layout.x.shape[1:])
        if state is None:
            return [tuple(cell.initial_state(like)) for cell in cells]
        tensors = layout.state(state, cells[0].state, cells[0].initial_state(like), len(cells))
        return list(zip(*(tensor.unbind() for tensor in tensors), strict=True))

    def _run(
        self,
        layout: Layout,
        cells: Sequence[Cell],
        inputs: dict[str, Tensor],
        states: list[Tensors],
        all_states: bool,
        autocast: torch.dtype | None = None,
    ) -> tuple[Tensor, list[Tensors], list[Tensors]]:
        directions = [inputs, _backward_inputs(inputs, layout)] if self.bidirectional else [inputs]
        x = layout.x
        finals: list[Tensors] = []
        history: list[Tensors] = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = self._drop(x)
            outputs = []
            for reverse, given in enumerate(directions):
                index = len(finals)
                cell = cells[index]
                step_inputs = {"x": x, **given}
                if layer and cell.below:
                    lower = dict(zip(cell.state, history[index - len(directions)], strict=True))
                    step_inputs |= {f"{name}_below": lower[name] for name in cell.below}
                keep = all_states or (cell.below and layer + 1 < self.num_layers)
                step = self._step(tuple(cell.state) if keep else ())
                (y, *kept), final = self._scan(
                    index, step, step_inputs, states[index], layout.lengths, bool(reverse), autocast
                )
                outputs.append(y)
                finals.append(final)
                history.append(tuple(kept))
            x = self._shortcut(layer, x, torch.cat(outputs, -1) if self.bidirectional else y, layout)
        return x, finals, history


def _backward_inputs(inputs: dict[str, Tensor], layout: Layout) -> dict[str, Tensor]:
    """A reset before step t cuts between t - 1 and t, so the backward direction resets before t - 1."""
    if "reset" not in inputs:
        return inputs
    padding = layout.padding()
    reset = inputs["reset"] if padding is None else inputs["reset"] & ~padding
    return inputs | {"reset": torch.cat([reset[1:], torch.zeros_like(reset[:1])])}


def _stacked(per_cell: list[Tensors]) -> Tensors:
    if len(per_cell) == 1:
        return tuple([tensor.unsqueeze(0) for tensor in per_cell[0]])
    return tuple(map(torch.stack, zip(*per_cell, strict=True)))
