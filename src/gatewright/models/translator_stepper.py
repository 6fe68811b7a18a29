"""The translator's decoder, one token at a time. All between two attentions is one compiled step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatewright.compiler import Tensors
from gatewright.devices import send
from gatewright.models import flat_state
from gatewright.models.translator_network import Memory, TranslatorNetwork, attend


class _Stage(NamedTuple):
    """From one attention's findings to the next one's queries or, after the last, to log-probabilities."""

    place: int

    def __call__(self, network: Any, inputs: Mapping[str, Tensor], state: Tensors) -> tuple[Tensors, Tensors]:
        x = inputs["x"]
        if self.place:
            x = x + network.attention[self.place - 1].output(inputs["found"])
        if self.place == len(network.decoder):
            return (network.logits(network.features(x)).log_softmax(-1),), ()
        block = network.decoder[self.place]
        y, last = block(x[None], flat_state.stacked(block.recurrent, state), None)
        x = x + y[0]
        return (x, network.attention[self.place].queries(x)), flat_state.cell_by_cell(last)


class TranslatorStepper:
    """A `decoding.Stepper` of log-probabilities, with one row a source at first. The network is in eval mode.

    The rows of a source share its memory.
    """

    def __init__(self, network: TranslatorNetwork, memory: Memory) -> None:
        keys, values = (tuple(map(Tensor.contiguous, parts)) for parts in (memory.keys, memory.values))
        self._network, self._memory, self._beams = network, memory._replace(keys=keys, values=values), 1
        x = memory.summary[None]
        blocks: Any = network.decoder
        states = [*(flat_state.initial(block.recurrent, x[0]) for block in blocks), ()]
        self._sessions = [
            network.scanner.session(
                network, _Stage(place), {"x": x, "found": x} if place else {"x": x}, state
            )
            for place, state in enumerate(states)
        ]

    def step(self, tokens: np.ndarray) -> np.ndarray:
        memory, sessions = self._memory, self._sessions
        first = self._network.start(torch.from_numpy(tokens)[None], memory)
        sessions[0].inputs[0][...] = first[0].cpu().numpy()
        for place, following in enumerate(sessions[1:]):
            x, queries = sessions[place].advance()
            found = attend(self._sent(queries)[None], memory.keys[place], memory.values[place], memory.mask)
            following.inputs[0][...], following.inputs[1][...] = x, found[0].cpu().numpy()
        return sessions[-1].advance()[0]

    def select(self, rows: np.ndarray) -> None:
        sources = np.unique(rows // self._beams)
        self._beams = len(rows) // len(sources)
        if len(sources) < len(self._memory.summary):
            self._memory = self._memory.select(self._sent(sources))
        for session in self._sessions:
            session.select(rows)

    def _sent(self, array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(array), self._memory.mask.device)
