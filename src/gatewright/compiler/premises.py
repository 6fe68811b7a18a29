"""Indices and masks whose values are built into a kernel."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gatewright.compiler import host
from gatewright.compiler.backing import plain, whole
from gatewright.compiler.record import Call, Recording, View
from gatewright.errors import CompileError


class Premises:
    """A kernel serves only while they keep the `values` that they had in the trace."""

    def __init__(self, recording: Recording, prelude: Sequence[Call], views: Iterable[View]) -> None:
        captured = {slot: whole(recording.memory[slot]) for slot in recording.captured}
        memory = dict(enumerate(recording.memory)) | captured
        self.values = {view: host.tensor_of(view, memory).clone() for view in views}
        self._calls, slots = host.needed(prelude, [view.slot for view in self.values])
        self._captured = {slot: tensor for slot, tensor in captured.items() if slot in slots}
        self.own_slots = [slot for slot in slots if slot < recording.tensor_count]

    def hold(self, tensors: Sequence[Tensor]) -> bool:
        """`tensors` are the module's."""
        slots = {slot: plain(tensors[slot].cpu()) for slot in self.own_slots} | self._captured
        try:
            host.replay(self._calls, slots)
        except CompileError:
            return False
        return all(torch.equal(host.tensor_of(view, slots), value) for view, value in self.values.items())
