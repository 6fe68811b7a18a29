"""What decoding needs from a model."""

from typing import Protocol

import numpy as np

from gatewright.errors import GatewrightError


class Stepper(Protocol):
    """A model with a state of n rows, advanced one token at a time."""

    def step(self, tokens: np.ndarray) -> np.ndarray:
        """Take int64 [n]; give float32 logits [n, vocabulary], which the caller may overwrite."""

    def select(self, rows: np.ndarray) -> None:
        """Make row i of the state what row `rows[i]` was. Rows may repeat or be left out."""


def no_usable_token() -> GatewrightError:
    return GatewrightError(
        "the model gives no token a finite score: its weights are damaged, so train it again"
    )
