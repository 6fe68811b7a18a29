"""A cell's step as the layer runs it: with resets, zoneout and the outputs that were asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gatewright.compiler import Tensors
from gatewright.errors import InputError
from gatewright.layers.arguments import as_tuple


@dataclass(frozen=True)
class CellStep:
    """Gives the cell's output, then the states named in `kept`."""

    kept: tuple[str, ...] = ()
    zoneout: tuple[float, ...] = ()
    training: bool = False

    def __call__(self, cell: Any, inputs: Mapping[str, Tensor], state: Tensors) -> tuple[Tensors, Tensors]:
        keywords = dict(inputs)
        x, reset = keywords.pop("x"), keywords.pop("reset", None)
        if reset is not None:
            pairs = zip(cell.initial_state(x), state, strict=True)
            state = tuple(torch.where(reset, initial, carried) for initial, carried in pairs)
        named = _name_results(cell, cell(x, *state, **keywords), state)
        for name, old, rate in zip(cell.state, state, self.zoneout, strict=False):
            if rate and self.training:
                named[name] = torch.where(torch.rand_like(old) < rate, old, named[name])
            elif rate:
                named[name] = rate * old + (1 - rate) * named[name]
        outputs = tuple(named[name] for name in (cell.output or cell.state[0], *self.kept))
        return outputs, tuple(named[name] for name in cell.state)


def _name_results(cell: Any, results: Any, state: Tensors) -> dict[str, Tensor]:
    names = cell.state if cell.output in (None, *cell.state) else (cell.output, *cell.state)
    results = as_tuple(results)
    if len(results) != len(names) or not all(isinstance(result, Tensor) for result in results):
        got = ", ".join(type(result).__name__ for result in results)
        raise InputError(
            f"{type(cell).__name__}.forward returned ({got}), but its `state` and `output` call for the "
            f"tensors ({', '.join(names)}): make the two agree"
        )
    named = dict(zip(names, results, strict=True))
    for name, old in zip(cell.state, state, strict=True):
        if named[name].shape != old.shape:
            raise InputError(
                f"{type(cell).__name__}.forward returned state {name!r} with shape "
                f"{tuple(named[name].shape)} but took {tuple(old.shape)}: give its width in `state_sizes`"
            )
    return named
