"""Runs a step again and again with the same weights, as decoding does: arrays in, arrays out."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Module

from gatewright.compiler.cpu.engine import CpuEngine
from gatewright.compiler.cpu.launch import Repeater
from gatewright.compiler.eager import Step, Tensors
from gatewright.compiler.lower import ARRAY_DTYPES
from gatewright.compiler.program import Program

Arrays = list[NDArray[Any]]


class Session(Protocol):
    inputs: Arrays
    """Fill these, each (rows, width), before `advance`."""

    def advance(self) -> Arrays:
        """Takes one step. The outputs may be overwritten, and the next step overwrites them."""

    def select(self, rows: NDArray[np.int64]) -> None:
        """Makes row i of the state what row `rows[i]` was. `inputs` are new arrays after it."""


class CompiledSession:
    """Matrices are packed at the first step and not read again; with `int8`, rounded to eight bits."""

    def __init__(self, program: Program, arguments: Sequence[Tensor], int8: bool) -> None:
        self._lowered = lowered = program.lowered
        assert isinstance(program.engine, CpuEngine)
        forward, slots = program.engine.routines[0], program.slots(arguments)
        routine = forward.in_int8() if int8 else forward
        self._repeater = Repeater(routine, [slots[slot].detach() for slot in routine.slots])
        self._state = [t.detach().numpy() for t in arguments[len(lowered.inputs) :][: len(lowered.state)]]
        self._buffers: list[Arrays] = []
        self._rows = self._room = -1
        self.select(np.arange(arguments[0].shape[1]))

    def advance(self) -> Arrays:
        if self._rows:
            self._repeater.step()
        return self._outputs

    def select(self, rows: NDArray[np.int64]) -> None:
        state = [array.take(rows, 0) for array in self._state]
        if len(rows) != self._rows:
            self._resize(len(rows))
        for array, values in zip(self._state, state, strict=True):
            array[...] = values

    def _resize(self, rows: int) -> None:
        """A search drops rows at most steps, and new memory for them would cost a fault for each page."""
        if rows > self._room:
            lowered, self._room = self._lowered, rows
            self._buffers = [
                [np.zeros((rows, port.width), ARRAY_DTYPES[port.kernel_dtype]) for port in ports]
                for ports in (lowered.inputs, lowered.outputs, lowered.state)
            ]
        self._rows = rows
        self.inputs, self._outputs, self._state = ([one[:rows] for one in part] for part in self._buffers)
        if rows:
            self._repeater.bind(self.inputs + self._outputs, self._state)


class EagerSession:
    def __init__(self, module: Module, step: Step, inputs: dict[str, Tensor], state: Tensors) -> None:
        self._module, self._step, self._names, self._state = module, step, list(inputs), state
        self._device = next(iter(inputs.values())).device
        self.inputs: Arrays = [tensor[0].detach().cpu().numpy().copy() for tensor in inputs.values()]

    @torch.no_grad()
    def advance(self) -> Arrays:
        inputs = {
            name: torch.tensor(array, device=self._device)
            for name, array in zip(self._names, self.inputs, strict=True)
        }
        outputs, self._state = self._step(self._module, inputs, self._state)
        return [tensor.cpu().numpy().copy() for tensor in outputs]

    def select(self, rows: NDArray[np.int64]) -> None:
        self._state = tuple(tensor[torch.tensor(rows)] for tensor in self._state)
        self.inputs = [array[rows] for array in self.inputs]
