"""Steppers that wrap another and change its logits, so that sampling and search obey them alike."""

import math
from collections.abc import Sequence

import numpy as np

from gatewright.decoding.stepper import Stepper

PENALTY_WINDOW = 64
NO_REPEAT_WINDOW = 1024
# Finite, so that a row in which every token would repeat still has a best one.
_RULED_OUT = np.float32(1e4)


class FirstAmong:
    """Allows only `choices` at the first step."""

    def __init__(self, stepper: Stepper, choices: Sequence[int]) -> None:
        self._stepper = stepper
        self._choices = list(choices)
        self.select = stepper.select

    def step(self, tokens: np.ndarray) -> np.ndarray:
        logits = self._stepper.step(tokens)
        if self._choices:
            allowed = logits[:, self._choices]
            logits[:] = -np.inf
            logits[:, self._choices] = allowed
            self._choices = []
        return logits


class RepetitionControl:
    """Divides the odds of recent tokens by `penalty`, and rules out a second run of `no_repeat` tokens."""

    def __init__(
        self, stepper: Stepper, history: np.ndarray, penalty: float, no_repeat: int | None, end: int | None
    ) -> None:
        self._stepper = stepper
        self._window = NO_REPEAT_WINDOW if no_repeat else PENALTY_WINDOW
        self._history = history[None, -self._window :]  # [rows, tokens]
        self._penalty = np.float32(math.log(penalty))
        self._no_repeat = no_repeat
        self._end = end

    def select(self, rows: np.ndarray) -> None:
        self._stepper.select(rows)
        self._history = self._history[rows]

    def step(self, tokens: np.ndarray) -> np.ndarray:
        history = self._history = np.hstack([self._history[:, 1 - self._window :], tokens[:, None]])
        logits = self._stepper.step(tokens)
        ending = None if self._end is None else logits[:, self._end].copy()
        if self._penalty:
            logits[np.arange(len(history))[:, None], history[:, -PENALTY_WINDOW:]] -= self._penalty
        if self._no_repeat and (runs := history.shape[1] - self._no_repeat + 1) > 0:
            repeats = np.ones((len(history), runs), bool)  # Whether a run starts as the present one does.
            for offset in range(self._no_repeat - 1):
                repeats &= history[:, offset : offset + runs] == history[:, runs + offset, None]
            rows, starts = repeats.nonzero()
            logits[rows, history[rows, starts + self._no_repeat - 1]] -= _RULED_OUT
        if ending is not None:  # It is in the history as the start token, yet ending repeats nothing.
            logits[:, self._end] = ending
        return logits
