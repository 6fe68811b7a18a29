"""The language model, one token at a time, for decoding."""

import numpy as np
import torch

from gatewright.models.network import LanguageNetwork, State


class LanguageStepper:
    """A `decoding.Stepper` that starts with one row at the initial state. The network is in eval mode."""

    def __init__(self, network: LanguageNetwork) -> None:
        self.network = network
        self.state: State | None = None

    @torch.no_grad()
    def step(self, tokens: np.ndarray) -> np.ndarray:
        features, self.state = self.network(torch.tensor(tokens)[None], self.state)
        return self.network.logits(features[0]).numpy()

    def select(self, rows: np.ndarray) -> None:
        if self.state is not None:
            self.state = tuple(part.index_select(1, torch.tensor(rows)) for part in self.state)
