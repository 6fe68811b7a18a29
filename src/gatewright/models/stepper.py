"""The language model, one token at a time, for decoding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatewright.compiler import Tensors
from gatewright.models import flat_state
from gatewright.models.network import LanguageNetwork
from gatewright.text import END


def token_step(network: Any, inputs: Mapping[str, Tensor], state: Tensors) -> tuple[Tensors, Tensors]:
    """All layers and the output as one step, from an embedded token to logits. States go by layer."""
    reset = inputs["reset"][None] if "reset" in inputs else None
    features, last = network.advance(inputs["x"][None], flat_state.stacked(network.recurrent, state), reset)
    return (network.logits(features[0]),), flat_state.cell_by_cell(last)


@torch.no_grad()
def first_step(network: LanguageNetwork) -> tuple[dict[str, Tensor], Tensors]:
    """Example inputs for `token_step`, and the initial state, for one row."""
    x = network.bias.new_zeros(1, 1, network.recurrent.input_size)
    inputs = {"x": x, "reset": x[..., :1].bool()} if network.architecture.lines else {"x": x}
    return inputs, flat_state.initial(network.recurrent, x[0])


class LanguageStepper:
    """A `decoding.Stepper` that starts with one row at the initial state. The network is in eval mode."""

    def __init__(self, network: LanguageNetwork, int8: bool = False) -> None:
        self._table = None if network.embedding is None else network.embedding.detach().cpu().numpy()
        self._session = network.scanner.session(network, token_step, *first_step(network), int8)

    def step(self, tokens: np.ndarray) -> np.ndarray:
        inputs = self._session.inputs
        if self._table is None:
            np.equal(tokens[:, None], np.arange(inputs[0].shape[1]), out=inputs[0])
        else:
            self._table.take(tokens, 0, inputs[0], "clip")
        if len(inputs) > 1:
            inputs[1][:, 0] = tokens == END
        return self._session.advance()[0]

    def select(self, rows: np.ndarray) -> None:
        self._session.select(rows)
