"""Torch's LSTM, GRU and RNN, with the same arguments and weights, on compiled kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from gatewright.cells import Cell
from gatewright.cells.lstm import lstm_update
from gatewright.compiler import Scanner, Tensors
from gatewright.layers import cudnn, race
from gatewright.layers.stack import Stack

_ONE_STATE_STEPS = {"GRU": torch.gru_cell, "RNN_TANH": torch.rnn_tanh_cell, "RNN_RELU": torch.rnn_relu_cell}


class _TorchCell(Cell):
    """Torch's equations. Its parameters are empty: the layer lends it its own for each call."""

    def __init__(self, layer: nn.RNNBase) -> None:
        super().__init__(layer.input_size, layer.hidden_size)
        self.mode = layer.mode
        self.state = ("h", "c") if layer.mode == "LSTM" else ("h",)
        self.sizes = (layer.proj_size or layer.hidden_size, layer.hidden_size)[: len(self.state)]
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"):
            self.register_parameter(
                name, nn.Parameter(torch.empty(0)) if hasattr(layer, f"{name}_l0") else None
            )

    def state_sizes(self) -> Sequence[int]:
        return self.sizes

    def forward(self: Any, x: Tensor, h: Tensor, c: Any = None) -> Tensors:
        if c is None:
            return (
                _ONE_STATE_STEPS[self.mode](x, h, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh),
            )
        # torch.lstm_cell would refuse a projected h.
        gates = F.linear(x, self.weight_ih, self.bias_ih) + F.linear(h, self.weight_hh, self.bias_hh)
        h, c = lstm_update(gates.chunk(4, dim=-1), c)
        return h if self.weight_hr is None else F.linear(h, self.weight_hr), c


class _DropIn(Stack, nn.RNNBase):
    """Abstract."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._scanner = Scanner()
        cell = _TorchCell(self)
        self._cells = (cell,) * len(self._all_weights)  # A tuple keeps it out of the state_dict.
        self._names = [{name.split("_l")[0]: name for name in names} for names in self._all_weights]

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> Any:
        data = input.data if isinstance(input, PackedSequence) else input
        if isinstance(data, Tensor) and not (self._suits_cpu() if data.is_cpu else self._beats_cudnn(input)):
            return super().forward(input, hx)
        return self._call(input, hx, None, None, False, {})

    def _suits_cpu(self) -> bool:
        return self._dtype() in (torch.float32, torch.float64)

    def _beats_cudnn(self, x: Tensor | PackedSequence) -> bool:
        """cuDNN overlaps layers and directions, which the race does not time, so it keeps those."""
        if (
            not isinstance(x, Tensor)
            or x.dim() != 3
            or not cudnn.suits(x)
            or torch.is_autocast_enabled("cuda")
        ):
            return False
        raced = self.mode in race.CELLS and len(self._cells) == 1 and not self.proj_size
        x = x.transpose(0, 1) if self.batch_first else x
        return raced and not race.cudnn_is_faster(
            self.mode, x, self.hidden_size, race.CUDNN_RNN.fp32_precision
        )

    def _all_cells(self) -> Sequence[Cell]:
        return self._cells

    def _dtype(self) -> torch.dtype:
        return self.weight_ih_l0.dtype  # type: ignore[return-value]

    def _weights(self, index: int) -> Mapping[str, Tensor]:
        return {short: getattr(self, name) for short, name in self._names[index].items()}


class LSTM(_DropIn, nn.LSTM):
    """A faster `torch.nn.LSTM`."""


class GRU(_DropIn, nn.GRU):
    """A faster `torch.nn.GRU`."""


class RNN(_DropIn, nn.RNN):
    """A faster `torch.nn.RNN`."""
