"""Learning from batches of tensors: what the memory tasks and a user's own data share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gatewright.cells import CellSpec
from gatewright.devices import device_of, send
from gatewright.errors import InputError
from gatewright.models.parts import recurrent_layers
from gatewright.study.problems.base import Problem
from gatewright.training.initial_weights import redraw_linear_maps
from gatewright.training.memory import new_weights
from gatewright.training.randomness import Purpose, seeded
from gatewright.training.settings import Settings

_ONLY_FOR_TEXT = ("encoding", "tokens", "lower", "min_count", "vocabulary", "embedding", "tied", "sparse")
_DEFAULTS = {"hidden": 64, "dropout": 0.0, "weight_decay": 0.0, "validations": 10}
_BATCH, _SCORED_AT_ONCE = 32, 256


@dataclass(frozen=True)
class Examples:
    """Inputs of (examples, steps, features), or ids of (examples, steps), with their targets."""

    inputs: Tensor
    targets: Tensor
    lengths: Tensor | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Tensor | slice) -> "Examples":
        return Examples(
            self.inputs[rows], self.targets[rows], None if self.lengths is None else self.lengths[rows]
        )


class SequenceProblem(Problem):
    """A recurrent stack with a linear output, read at the last step or at every step."""

    features: int
    """The inputs' width, or the number of different ids."""
    outputs: int
    every_step: bool
    valid: Examples
    test: Examples

    @abstractmethod
    def steps_per_epoch(self, batch: int) -> int: ...

    @abstractmethod
    def batch(self, seed: int, step: int, size: int) -> Examples:
        """The training examples of one step."""

    @abstractmethod
    def figures(self, prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Means over the rows. The one called "loss" is minimised."""

    def settle(self, given: Mapping[str, Any], operations: float | None = None) -> Settings:
        for name in given.keys() & set(_ONLY_FOR_TEXT):
            raise InputError(f"The setting {name} is for text, and this task has none. Leave it out.")
        values = {
            **_DEFAULTS,
            "batch": _BATCH,
            "lr": 0.1 if given.get("optimizer") == "sgd" else 0.005,
            **given,
        }
        steps = values.get("steps") or values.get("epochs", 1) * self.steps_per_epoch(values["batch"])
        return Settings.from_mapping(values | {"steps": steps, "minutes": None, "epochs": None})

    def task(self, settings: Settings, cell: CellSpec) -> "SequenceTask":
        with seeded(settings.seed, Purpose.WEIGHTS):
            with new_weights():
                network = SequenceNetwork(self, settings, cell)
            if settings.init_range is not None:
                redraw_linear_maps(network, SequenceNetwork(self, settings, cell), settings.init_range)
        return SequenceTask(self, network, settings)

    def examine(
        self, task: "SequenceTask", decoding: Mapping[str, Any]
    ) -> tuple[dict[str, float], list[str]]:
        return task.measure(self.test), []


class SequenceNetwork(nn.Module):
    def __init__(self, problem: SequenceProblem, settings: Settings, cell: CellSpec) -> None:
        super().__init__()
        assert settings.hidden and settings.dropout is not None
        self.features, self.every_step = problem.features, problem.every_step
        self.recurrent = recurrent_layers(settings, cell, problem.features, settings.hidden, batch_first=True)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(self.recurrent.output_size, problem.outputs)

    def forward(self, examples: Examples) -> tuple[Tensor, Tensor]:
        """Predictions of (rows, outputs) with their targets: a row for each example, or for each step.

        Both are on the CPU, where any tensors that a user's loss holds are.
        """
        x, target, lengths = send(examples.inputs, device_of(self)), examples.targets, examples.lengths
        if not x.is_floating_point():
            x = torch.zeros(*x.shape, self.features, device=x.device).scatter_(-1, x[..., None], 1.0)
        y = self.recurrent(x, lengths=lengths)[0]
        if lengths is None:
            y, target = (y.flatten(0, 1), target.flatten(0, 1)) if self.every_step else (y[:, -1], target)
        elif self.every_step:
            inside = torch.arange(x.shape[1]) < lengths[:, None]
            y, target = y[inside], target[inside]
        else:
            y = y[torch.arange(len(y)), lengths - 1]
        return self.output(self.dropout(y)).cpu(), target


class SequenceTask:
    """Every example starts from the initial state. The loop's tokens are examples here."""

    def __init__(self, problem: SequenceProblem, network: SequenceNetwork, settings: Settings) -> None:
        assert settings.batch
        self.problem, self.network, self.seed, self.size = problem, network, settings.seed, settings.batch
        self.steps_per_epoch = problem.steps_per_epoch(settings.batch)
        self.carried: dict[str, Tensor] = {}

    def loss(self, step: int) -> tuple[Tensor, float, int]:
        examples = self.problem.batch(self.seed, step, self.size)
        loss = self.problem.figures(*self.network(examples))["loss"]
        return loss, float(loss.detach()), len(examples)

    def validate(self) -> tuple[float, dict[str, float]]:
        figures = self.measure(self.problem.valid)
        return figures["loss"], figures

    def sample(self) -> None:
        return None

    def measure(self, examples: Examples) -> dict[str, float]:
        """Each figure's mean over all rows."""
        parts = list(self._measured_parts(examples))
        rows = sum(count for count, _ in parts)
        return {name: sum(count * float(part[name]) for count, part in parts) / rows for name in parts[0][1]}

    @torch.no_grad()
    def _measured_parts(self, examples: Examples) -> Iterator[tuple[int, dict[str, Tensor]]]:
        for start in range(0, len(examples), _SCORED_AT_ONCE):
            prediction, target = self.network(examples[start : start + _SCORED_AT_ONCE])
            yield len(prediction), self.problem.figures(prediction, target)
