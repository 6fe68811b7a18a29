"""The layer that runs any cell."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gatewright.cells import Cell, CellSpec, resolve
from gatewright.compiler import Scanner, Tensors, recurrent_entries
from gatewright.compiler.backing import check_backed, check_fits
from gatewright.errors import InputError
from gatewright.layers import cudnn
from gatewright.layers.arguments import Layout
from gatewright.layers.stack import Stack
from gatewright.layers.step import CellStep

BACKENDS = ("auto", "compiled", "eager")
_CELL_BYTES = 4096  # Python's objects, at the least.


class Recurrent(Stack):
    """A stack of cells over a sequence, with the shapes of `torch.nn.LSTM`.

    Args:
        cell: a `Cell` class, a built-in name or "FILE.py:CLASS". Further keywords go to its constructor.
        dropout: the rate between layers.
        backend: "auto" compiles if it can and warns if not, "compiled" raises if not, "eager" loops.
        residual: add each layer's input to its output, through a matrix where their widths differ.
        locked_dropout: share the mask of `dropout` among all steps.
        weight_drop: the rate at which recurrent weights are dropped, once a call.
        zoneout: the chance that a unit keeps its last value; one rate, or a rate by state name.
    """

    def __init__(
        self,
        cell: str | type[Cell] | CellSpec,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        backend: str = "auto",
        *,
        residual: bool = False,
        locked_dropout: bool = False,
        weight_drop: float = 0.0,
        zoneout: float | Mapping[str, float] = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **cell_options: Any,
    ) -> None:
        super().__init__()
        if backend not in BACKENDS:
            raise InputError(f"`backend` must be one of {', '.join(BACKENDS)}, not {backend!r}")
        if locked_dropout not in (False, True):
            raise InputError("`locked_dropout` is True or False: give the rate as `dropout`")
        self.input_size = _count("input_size", input_size)
        self.hidden_size = _count("hidden_size", hidden_size)
        self.num_layers = _count("num_layers", num_layers)
        self.batch_first = batch_first
        self.dropout = _rate("dropout", dropout)
        self.bidirectional = bidirectional
        self.backend = backend
        self.locked_dropout = locked_dropout
        self.weight_drop = _rate("weight_drop", weight_drop)
        self.cells = nn.ModuleList()
        self.shortcuts = nn.ModuleList()
        spec = resolve(cell, **cell_options)
        width = self.input_size
        for layer in range(num_layers):
            built = [spec.build(width, self.hidden_size, layer, num_layers) for _ in range(1 + bidirectional)]
            self.cells.extend(built)
            if layer == 1:
                size = _CELL_BYTES + sum(weight.nbytes for weight in built[0].parameters() if weight.is_cpu)
                check_fits(size * len(built) * (num_layers - 1), f"{num_layers:,} layers", "use fewer")
            self.output_size = sum(cell.output_size for cell in built)
            if residual:
                same = width == self.output_size
                self.shortcuts.append(nn.Identity() if same else nn.Linear(width, self.output_size, False))
            width = self.output_size
        _check_names(built[0])
        self.zoneout = _zoneout_rates(built[0], zoneout)
        self._scanner = Scanner()
        self._recurrent_entries: dict[int, dict[str, Tensor | None]] = {}
        self.to(device=device, dtype=dtype)

    def forward(
        self,
        x: Tensor | PackedSequence,
        state: Tensor | Sequence[Tensor] | None = None,
        lengths: Tensor | Sequence[int] | None = None,
        reset: Tensor | None = None,
        *,
        all_states: bool = False,
        **inputs: Tensor | None,
    ) -> Any:
        """Returns the output and the last state; with `all_states`, also the state after every step.

        Args:
            state: a tensor of (layers * directions, batch, width) for each of the cell's states.
            lengths: each row's steps. The padding is never read, and its output is zero.
            reset: a flag for each position; where it is set, the state starts afresh before that step.
            inputs: the cell's further inputs, with a number or a vector for each position.
        """
        return self._call(x, state, lengths, reset, all_states, inputs)

    def explain(self) -> str:
        """What runs for each cell in the layer's present mode, and why."""
        reports: dict[str, list[str]] = {}
        for index, cell in enumerate(self._all_cells()):
            inputs, state = self._example(index)
            report = self._scanner.explain(cell, self._step(()), inputs, state, self.backend)
            if self.backend == "auto" and cudnn.suits(inputs["x"]) and cudnn.knows(cell):
                report += (
                    "\n  calls without lengths, resets, zoneout or autocast go to cuDNN where it is faster"
                )
            layer, reverse = divmod(index, 1 + self.bidirectional)
            reports.setdefault(report, []).append(f"layer {layer}" + " reversed" * reverse)
        name = type(self.cells[0]).__name__
        return "\n\n".join(f"{name}, {', '.join(places)}: {report}" for report, places in reports.items())

    def extra_repr(self) -> str:
        return (
            f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}, backend={self.backend!r}"
        )

    def _all_cells(self) -> Sequence[Any]:
        return list(self._modules["cells"]._modules.values())  # type: ignore[union-attr]

    def _dtype(self) -> torch.dtype | None:
        return _first_dtype(self)

    def _example(self, index: int) -> tuple[dict[str, Tensor], Tensors]:
        """Inputs and a state like those that a cell gets."""
        cell = self._all_cells()[index]
        like = next(self.parameters(), torch.empty(0))
        x = like.new_zeros(1, 2, cell.input_size).requires_grad_()
        state = tuple(cell.initial_state(x[0]))
        lower = dict(zip(cell.state, state, strict=True))
        below = cell.below if index > self.bidirectional else ()
        return {"x": x} | {f"{name}_below": lower[name][None] for name in below}, state

    def _step(self, kept: tuple[str, ...]) -> CellStep:
        return CellStep(kept, self.zoneout, self.training) if self.zoneout else CellStep(kept)

    def _weights(self, index: int) -> Mapping[str, Tensor] | None:
        if not (self.training and self.weight_drop):
            return None
        cell = self._all_cells()[index]
        if index not in self._recurrent_entries:
            self._recurrent_entries[index] = recurrent_entries(cell, CellStep(), *self._example(index))
        dropped = {}
        for name, entries in self._recurrent_entries[index].items():
            weight = cell.get_parameter(name)
            check_backed((weight,))
            thinned = weight * keep_mask(weight, weight.shape, self.weight_drop)
            dropped[name] = thinned if entries is None else thinned.where(entries.to(weight.device), weight)
        return dropped

    def _shortcut(self, layer: int, x: Tensor, y: Tensor, layout: Layout) -> Tensor:
        if not self._modules["shortcuts"]:
            return y
        padding = layout.padding()
        return y + self.shortcuts[layer](x if padding is None else x.masked_fill(padding, 0))

    def _drop(self, y: Tensor) -> Tensor:
        return y * keep_mask(y, y.shape[1:] if self.locked_dropout else y.shape, self.dropout)


def keep_mask(like: Tensor, shape: Sequence[int], rate: float) -> Tensor:
    """Dropout's factors, from sixteen random bits each: several times as fast as `bernoulli_`."""
    count = math.prod(shape)
    bits = like.new_empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = bits[:count].view(shape).float().ge_(rate * 2**16 - 2**15)
    return kept.mul_(1 / (1 - rate) if rate < 1 else 0).to(like.dtype)


def _first_dtype(module: Any) -> torch.dtype | None:
    """As `next(module.parameters()).dtype`, in a fraction of the time."""
    for parameter in module._parameters.values():
        if parameter is not None and parameter.dtype.is_floating_point:
            return parameter.dtype
    for child in module._modules.values():
        if child is not None and (dtype := _first_dtype(child)):
            return dtype
    return None


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) < 2**31:
        raise InputError(f"`{name}` must be a whole number from 1 to 2^31 - 1, not {value!r}")
    return int(value)


def _rate(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"`{name}` must be a number from 0 to 1, not {value!r}")
    return float(value)


def _check_names(cell: Cell) -> None:
    name = type(cell).__name__
    if isinstance(cell.state, str) or not cell.state or len(set(cell.state)) != len(cell.state):
        raise InputError(f'{name}.state must be a tuple of distinct names, such as ("h",) or ("h", "c")')
    if len(cell.state_sizes()) != len(cell.state):
        raise InputError(f"{name}.state_sizes must give one width for each name in `state`")
    if not set(cell.below) <= set(cell.state):
        raise InputError(f"{name}.below must name states of the cell: {', '.join(cell.state)}")


def _zoneout_rates(cell: Cell, zoneout: float | Mapping[str, float]) -> tuple[float, ...]:
    if not isinstance(zoneout, Mapping):
        # A further state of width one is a counter, which must not miss a step.
        wide = [name for name, size in zip(cell.state, cell.state_sizes(), strict=True) if size > 1]
        zoneout = dict.fromkeys([cell.state[0], *wide], zoneout)
    for name in zoneout.keys() - set(cell.state):
        raise InputError(f"`zoneout` names {name!r}, but the cell's states are {', '.join(cell.state)}")
    rates = tuple(_rate("zoneout", zoneout.get(name, 0.0)) for name in cell.state)
    return rates if any(rates) else ()
