"""Checks a layer's arguments, and moves them between the caller's layout and (steps, batch, width)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from gatewright.compiler import Tensors
from gatewright.compiler.backing import check_backed
from gatewright.devices import CPU
from gatewright.errors import InputError


class ArgumentError(InputError, RuntimeError):
    """A layer was called wrongly. Code written for torch's layers expects a RuntimeError."""


class Layout:
    """One call's input as `x`, (steps, batch, features), and `lengths`, None if no row is padded."""

    def __init__(self, x: Any, lengths: Any, input_size: int, batch_first: bool) -> None:
        self.packed = x if isinstance(x, PackedSequence) else None
        if self.packed is not None:
            if lengths is not None:
                raise ArgumentError("a PackedSequence has its own lengths: leave `lengths` out")
            x, lengths = _unpacked("x", self.packed, batch_first)
        if isinstance(x, Tensor):
            _check_dense("x", x)
        if not isinstance(x, Tensor) or x.dim() not in (2, 3) or x.shape[-1] != input_size:
            axes = "batch, steps" if batch_first else "steps, batch"
            raise ArgumentError(
                f"the input `x` must be a tensor of ({axes}, {input_size}), or of (steps, {input_size}) "
                f"for one sequence, not {_describe(x)}"
            )
        self.batched = x.dim() == 3
        self.batch_first = batch_first
        self._leading = x.shape[:-1]
        self.x = self._time_major(x)
        self.lengths = None if lengths is None else self._checked_lengths(lengths)

    def per_step(self, name: str, value: Any) -> Tensor:
        """A further input that has a number or a vector for each position of `x`."""
        if isinstance(value, PackedSequence):
            value = _unpacked(name, value, self.batch_first)[0]
        value = _as_tensor(name, value, self.x.device)
        if value.shape == self._leading:
            value = value.unsqueeze(-1)
        if value.shape[:-1] != self._leading:
            raise ArgumentError(
                f"`{name}` must have an entry for each position of the input, {tuple(self._leading)}, "
                f"but is {_describe(value)}"
            )
        return self._time_major(value)

    def state(self, state: Any, names: Sequence[str], like: Sequence[Tensor], cells: int) -> Tensors:
        """The caller's state as tensors of (cells, batch, width); `like` is one cell's initial state."""
        tensors = as_tuple(state)
        if len(tensors) != len(names):
            raise ArgumentError(f"`state` must hold the tensors ({', '.join(names)}), not {len(tensors)}")
        checked = []
        for name, tensor, initial in zip(names, tensors, like, strict=True):
            shape = (cells, *initial.shape) if self.batched else (cells, initial.shape[1])
            if isinstance(tensor, Tensor):
                _check_dense("state", tensor)
            if not isinstance(tensor, Tensor) or tensor.shape != shape:
                raise ArgumentError(f"`state` {name} must be a tensor of {shape}, not {_describe(tensor)}")
            if tensor.device != self.x.device:
                raise ArgumentError(f"`state` {name} is on {tensor.device} and the input on {self.x.device}")
            if tensor.dtype != initial.dtype:
                if initial.dtype == self.x.dtype and not torch.is_autocast_enabled(self.x.device.type):
                    raise ArgumentError(f"`state` {name} must be {initial.dtype}, not {tensor.dtype}")
                tensor = tensor.to(initial.dtype)
            checked.append(tensor if self.batched else tensor.unsqueeze(1))
        return tuple(checked)

    def restore_output(self, y: Tensor) -> Tensor | PackedSequence:
        if self.packed is None:
            return self.restore_steps(y)
        order = self.packed.sorted_indices
        lengths = torch.full((y.shape[1],), len(y)) if self.lengths is None else self.lengths
        if order is not None:
            y, lengths = y.index_select(1, order), lengths[order.cpu()]
        return self.packed._replace(data=pack_padded_sequence(y, lengths).data)

    def restore_steps(self, y: Tensor) -> Tensor:
        if not self.batched:
            return y.squeeze(-2)
        return y.transpose(-3, -2) if self.batch_first else y

    def padding(self) -> Tensor | None:
        """True past each row's length, as (steps, batch, 1)."""
        if self.lengths is None:
            return None
        return (torch.arange(len(self.x))[:, None] >= self.lengths).unsqueeze(-1).to(self.x.device)

    def _time_major(self, value: Tensor) -> Tensor:
        if not self.batched:
            return value.unsqueeze(1)
        return value.transpose(0, 1) if self.batch_first else value

    def _checked_lengths(self, lengths: Any) -> Tensor | None:
        steps, batch, _ = self.x.shape
        lengths = torch.atleast_1d(_as_tensor("lengths", lengths, CPU))
        if lengths.shape != (batch,) or (
            batch and (lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool)
        ):
            raise ArgumentError(f"`lengths` must be {batch} integers, one a row, not {_describe(lengths)}")
        values = lengths.tolist()
        if not all(0 <= length <= steps for length in values):
            raise ArgumentError(
                f"`lengths` must lie between 0 and the input's {steps} steps, "
                f"but run from {min(values)} to {max(values)}"
            )
        # A copy, since the backward pass reads it later.
        return None if min(values, default=steps) == steps else torch.tensor(values)


def as_tuple(state: Any) -> Tensors:
    """A cell of one state may give and take a bare tensor."""
    return tuple(state) if isinstance(state, tuple | list) else (state,)


def _check_dense(name: str, tensor: Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ArgumentError(f"`{name}` is sparse or nested: make it a dense tensor, padded if need be")
    check_backed((tensor,), f"`{name}`")


def _as_tensor(name: str, value: Any, device: torch.device) -> Tensor:
    if isinstance(value, Tensor):
        _check_dense(name, value)
    try:
        # Torch takes no array that is reversed or read-only.
        return torch.as_tensor(value.copy() if isinstance(value, np.ndarray) else value, device=device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(
            f"`{name}` cannot be read as numbers ({str(error).splitlines()[0]}): "
            "give a tensor, an array or a list"
        ) from error


def _unpacked(name: str, packed: PackedSequence, batch_first: bool) -> tuple[Tensor, Tensor]:
    """Torch writes out of bounds if the counts are wrong."""
    _check_dense(name, packed.data)
    counts = packed.batch_sizes.tolist()
    if (
        counts != sorted(counts, reverse=True)
        or min(counts, default=0) < 1
        or sum(counts) != len(packed.data)
    ):
        raise ArgumentError(f"the `batch_sizes` of `{name}` do not fit its data: use pack_padded_sequence")
    return pad_packed_sequence(packed, batch_first)


def _describe(value: Any) -> str:
    return f"{tuple(value.shape)} of {value.dtype}" if isinstance(value, Tensor) else type(value).__name__
