"""Finds the weights that multiply the state."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import Module

from gatewright.compiler.eager import Step, Tensors
from gatewright.compiler.host import needed, tensor_of
from gatewright.compiler.record import View
from gatewright.compiler.trace import trace
from gatewright.compiler.watch import Watch
from gatewright.errors import CompileError

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")


def recurrent_entries(
    module: Module, step: Step, inputs: Mapping[str, Tensor], state: Tensors
) -> dict[str, Tensor | None]:
    """The recurrent entries of each matrix that has some, by parameter name; None stands for all of them.

    The step runs on a state of NaN, which shows the columns of each product's operand that the state reaches.
    """
    watch = Watch(module)
    try:
        recording = trace(watch, watch.tensors, step, inputs, state, False, math.nan).recording
    except CompileError as error:
        raise CompileError(f"`weight_drop` needs a trace of {type(module).__name__}, but {error}") from None
    memory = dict(enumerate(recording.memory))
    masks = {slot: torch.zeros(tensor.shape, dtype=torch.bool) for slot, tensor in enumerate(watch.tensors)}
    rows = {view.slot for view in recording.inputs + recording.state}

    def mark(operand: View, weight: View, across: int) -> None:
        reached = tensor_of(operand, memory).isnan().any(across, keepdim=True).mT
        if weight.slot in masks:
            tensor_of(weight, masks).logical_or_(reached)
        elif reached.any():  # The matrix is computed from parameters.
            for slot in needed(recording.forward, [weight.slot])[1] & masks.keys():
                masks[slot].fill_(True)

    for call in recording.forward:
        if call.name in _PRODUCTS:
            left, right = call.views[-2:]
            if left.slot in rows and right.slot not in rows:
                mark(left, right, -2)
            elif right.slot in rows and left.slot not in rows:
                mark(right, left, -1)
        if any(view.slot in rows for view in call.views):
            rows.update(view.slot for view in call.results if view)
    found = {name: masks[slot] for name, slot in watch.places.items() if masks[slot].dim() > 1}
    return {name: None if mask.all() else mask for name, mask in found.items() if mask.any()}
