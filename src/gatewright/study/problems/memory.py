"""Two tests of long memory, in the form of Arjovsky, Shah & Bengio 2016, arXiv 1511.06464."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from gatewright.errors import InputError
from gatewright.study.problems.sequences import Examples, SequenceProblem
from gatewright.study.records import Subject
from gatewright.text.limits import check_range
from gatewright.training.randomness import Purpose, generator
from gatewright.training.settings import Settings

DEFAULT_LENGTH = 100
_HELD_OUT = 1000
_NOMINAL_EPOCH = 1000
_SYMBOLS, _REMEMBERED = 8, 10
_BLANK, _CUE = _SYMBOLS, _SYMBOLS + 1


class MemoryProblem(SequenceProblem):
    """Every training batch is new. The validation and test examples are the same for all seeds."""

    default_budget: ClassVar[Mapping[str, Any]] = {"steps": 4000}
    # A run tends to solve these or to fail outright, which three seeds would often mistake for a difference.
    default_seeds = 6

    def __init__(self, length: int = DEFAULT_LENGTH) -> None:
        check_range("--length", length, 2, 10_000)
        self.length = length
        self.valid, self.test = (self.draw(np.random.default_rng(part), _HELD_OUT) for part in (1, 2))

    @abstractmethod
    def draw(self, random: np.random.Generator, size: int) -> Examples: ...

    def fingerprint(self) -> str:
        return f"{type(self).__name__} {self.length}"

    def steps_per_epoch(self, batch: int) -> int:
        return _NOMINAL_EPOCH

    def batch(self, seed: int, step: int, size: int) -> Examples:
        return self.draw(generator(seed, Purpose.ORDER, step), size)

    def _subject(self, kind: str, rule: str, chance: float) -> Subject:
        held_out = f"Training examples never repeat. {_HELD_OUT:,} others validate and {_HELD_OUT:,} test."
        return Subject(
            kind=kind,
            title=f"The {kind} task, length {self.length:,}",
            facts=(rule, held_out),
            measure="loss",
            unit="examples",
            chance=chance,
        )


class Adding(MemoryProblem):
    features, outputs, every_step = 2, 1, False

    def draw(self, random: np.random.Generator, size: int) -> Examples:
        values = random.random((size, self.length), np.float32)
        marks, half = np.zeros_like(values), self.length // 2
        for low, high in ((0, half), (half, self.length)):
            marks[np.arange(size), random.integers(low, high, size)] = 1
        sums = (values * marks).sum(1, keepdims=True)
        return Examples(torch.from_numpy(np.stack([values, marks], -1)), torch.from_numpy(sums))

    def figures(self, prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {"loss": F.mse_loss(prediction, target)}

    def describe(self, settings: Sequence[Settings]) -> Subject:
        rule = f"Of {self.length:,} numbers two are marked, and the loss is the squared error of their sum."
        return self._subject("adding", rule, 1 / 6)


class Copy(MemoryProblem):
    features, outputs, every_step = _CUE + 1, _BLANK + 1, True

    def draw(self, random: np.random.Generator, size: int) -> Examples:
        inputs, targets = np.full((2, size, self.length + 2 * _REMEMBERED), _BLANK)
        inputs[:, :_REMEMBERED] = targets[:, -_REMEMBERED:] = random.integers(
            _SYMBOLS, size=(size, _REMEMBERED)
        )
        inputs[:, -_REMEMBERED - 1] = _CUE
        return Examples(torch.from_numpy(inputs), torch.from_numpy(targets))

    def figures(self, prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
        asked = target != _BLANK
        right = prediction.detach()[asked].argmax(-1) == target[asked]
        return {"loss": F.cross_entropy(prediction, target), "accuracy": right.float().mean()}

    def describe(self, settings: Sequence[Settings]) -> Subject:
        rule = (
            f"{_REMEMBERED} symbols out of {_SYMBOLS} must be repeated after {self.length:,} steps. "
            "The loss is the cross-entropy of all steps, and the accuracy that of the repeated symbols."
        )
        return self._subject("copy", rule, _REMEMBERED * math.log(_SYMBOLS) / (self.length + 2 * _REMEMBERED))


TASKS: dict[str, type[MemoryProblem]] = {"adding": Adding, "copy": Copy}


def memory_problem(name: str, length: int | None) -> MemoryProblem:
    """The task of that name."""
    if name not in TASKS:
        raise InputError(f"There is no task called {name!r}. Choose {' or '.join(TASKS)}.")
    return TASKS[name](DEFAULT_LENGTH if length is None else length)
