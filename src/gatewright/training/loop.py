"""The training loop. It knows nothing of text or of folders."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from gatewright.devices import device_of, send
from gatewright.models.tensor_file import fit_each_other
from gatewright.training import averaging
from gatewright.training.events import Callback, Ended, Ending, Event, Measured, Started, Stepped
from gatewright.training.interrupts import StopRequest
from gatewright.training.optimizer import Optimizer
from gatewright.training.pacer import Pacer
from gatewright.training.randomness import Purpose, seeded
from gatewright.training.schedule import Plan, learning_rate
from gatewright.training.settings import Settings
from gatewright.training.team import ALONE, Team

_LOG_LINES = 100
_SAVE_SECONDS = 300


class Task(Protocol):
    """A network with its data and its loss."""

    @property
    def network(self) -> torch.nn.Module: ...

    @property
    def steps_per_epoch(self) -> int: ...

    carried: dict[str, Tensor]
    """What one step hands to the next, such as the recurrent state, with the batch's rows along axis 1."""

    def loss(self, step: int) -> tuple[Tensor, Tensor | float, int]:
        """For the batch of this step: what to minimise, the mean loss to report, and the number of tokens.

        In a team, each is for the rank's own rows, and the mean of the objectives is that of the whole batch.
        """

    def validate(self) -> tuple[float, dict[str, float]]:
        """A score that is lower for a better model, and the figures to report, "loss" among them."""

    def sample(self) -> str | None:
        """Some output to show."""


@dataclass
class Progress:
    """Where a run stands, apart from its tensors."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    best_score: float | None = None
    stale: int = 0  # validations since the best
    rate_factor: float = 1.0
    unlogged_loss: float = 0.0
    unlogged_tokens: int = 0
    log: list[Measured] = field(default_factory=list)

    @property
    def best(self) -> Measured | None:
        return next((line for line in reversed(self.log) if line.best), None)


class Trainer:
    """Runs a task to the end of its plan, and leaves the network with the best weights."""

    def __init__(
        self, task: Task, settings: Settings, *, device: torch.device | None = None, team: Team = ALONE
    ) -> None:
        """The network moves to `device`, if one is given."""
        assert settings.steps is not None, "the budget rule turns every budget into steps"
        self.task, self.settings, self.team = task, settings, team
        self.device = device_of(task.network.to(device))
        self.pacer: Pacer | None = None
        """Under a time budget, the leader's."""
        self._loss = team.parallel(task.network, task.loss)
        self.plan = Plan(settings.steps, settings.revisions)
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] | None = None
        parameters = dict(task.network.named_parameters())
        self.optimizer = Optimizer(parameters, settings)
        self.average = averaging.Average(parameters) if settings.average else None

    def run(self, callback: Callback | None = None, save: Callable[[], object] = lambda: None) -> Ended:
        """Train. `save` is called at each validation, every few minutes, and on Ctrl-C."""
        with StopRequest() as stop, torch.enable_grad():

            def tell(event: Event) -> None:
                if callback is not None:
                    with stop.on_interrupt():
                        callback(event)

            size = sum(weight.numel() for weight in self.task.network.parameters())
            steps = self.progress.step, self.plan.steps, self.task.steps_per_epoch
            tell(Started(self.settings, size, *steps, timed=self.pacer is not None))
            ending = self._steps(tell, save, stop)
            if ending == "interrupted":
                save()
            elif self.best_weights is not None:
                self.task.network.load_state_dict(self.best_weights)
        self.task.network.eval()
        return Ended(ending, self.progress.step, self.progress.seconds, self.progress.best)

    def _steps(self, tell: Callback, save: Callable[[], object], stop: StopRequest) -> Ending:
        progress, validations = self.progress, self.settings.validations
        saved = time.monotonic()
        origin = saved - progress.seconds
        self.task.network.train()
        proposed = self.plan
        while True:
            # Clocks and signals differ among the ranks, so all that they decide is agreed here.
            leads, overdue = self.team.leads, time.monotonic() - saved > _SAVE_SECONDS
            stopping, saving, steps = self.team.sum(stop.requested, leads and overdue, leads * proposed.steps)
            if steps != self.plan.steps:
                self.plan = proposed = self.plan.revised(progress.step, int(steps))
            if progress.step >= self.plan.steps:
                return "finished"
            if self.settings.patience and progress.stale >= self.settings.patience:
                return "stopped early"
            if stopping:
                return "interrupted"
            if saving:
                save()
                saved = time.monotonic()
            rate = progress.rate_factor * learning_rate(
                self.settings, self.plan, progress.step, self.task.steps_per_epoch
            )
            stepped = self._step(rate)
            if stepped is None:
                return "diverged"
            tell(stepped)
            paused = time.monotonic()
            progress.seconds = paused - origin
            validating = self._reached_one_of(validations)
            if validating or self._reached_one_of(_LOG_LINES):
                line = self._measure(rate, validating)
                if line is None:
                    return "diverged"
                progress.log.append(line)
                tell(line)
            if validating:
                save()
                saved = time.monotonic()
            if self.pacer is not None:
                if validating:
                    self.pacer.validated(saved - paused)
                left = validations - self.plan.validations_done(progress.step, validations)
                proposed = self.pacer.review(self.plan, progress.step, left)

    def _reached_one_of(self, marks: int) -> bool:
        step = self.progress.step
        return self.plan.validations_done(step, marks) > self.plan.validations_done(step - 1, marks)

    def _step(self, rate: float) -> Stepped | None:
        progress = self.progress
        with seeded(self.settings.seed, Purpose.MASKS, progress.step, self.team.rank, device=self.device):
            objective, mean, tokens = self._loss(progress.step)
            objective.backward()
        # Read only now, so that a GPU has the whole step in its queue. The clocks rely on this wait.
        total, count = self.team.sum(float(mean) * tokens, tokens)
        if not (math.isfinite(total) and math.isfinite(self.optimizer.step(rate))):
            return None
        loss, tokens = total / count, int(count)
        progress.step += 1
        progress.tokens += tokens
        progress.unlogged_loss += total
        progress.unlogged_tokens += tokens
        if (
            self.average is not None
            and progress.step % averaging.EVERY == 0
            and self.plan.progress(progress.step) > 1 - self.settings.average
        ):
            self.average.update()
        return Stepped(progress.step, self.plan.steps, loss, tokens)

    def _measure(self, rate: float, validating: bool) -> Measured | None:
        progress, network = self.progress, self.task.network
        epoch, loss = (
            progress.step / self.task.steps_per_epoch,
            progress.unlogged_loss / progress.unlogged_tokens,
        )
        progress.unlogged_loss, progress.unlogged_tokens = 0.0, 0
        line = Measured(progress.step, epoch, progress.seconds, progress.tokens, rate, loss)
        if not validating:
            return line
        network.eval()
        with (
            self.average.applied() if self.average else nullcontext(),
            seeded(self.settings.seed, Purpose.MASKS, device=self.device),
            torch.no_grad(),
        ):
            score, figures = self.team.from_leader(self.task.validate)
            if not math.isfinite(score):
                return None
            best = progress.best_score is None or score < progress.best_score
            if best:
                progress.best_score, progress.stale = score, 0
                self.best_weights = {name: value.clone() for name, value in network.state_dict().items()}
            else:
                progress.stale += 1
                progress.rate_factor *= 0.5 if self.settings.plateau else 1.0
            sample = self.team.from_leader(self.task.sample)
        network.train()
        return replace(line, validation=figures, best=best, sample=sample)

    def recorded_settings(self) -> dict[str, Any]:
        """The settings with the plan as it now stands, which replay the run."""
        return asdict(replace(self.settings, steps=self.plan.steps, revisions=self.plan.revisions))

    def snapshot(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the JSON values from which `restore` goes on exactly, with any number of ranks."""
        carried = {f"carried.{name}": self.team.all_rows(value) for name, value in self.task.carried.items()}
        best = {f"best.{name}": value for name, value in (self.best_weights or {}).items()}
        return self._live_tensors() | carried | best, asdict(self.progress)

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor], progress: Mapping[str, Any]) -> None:
        """Go on from a snapshot of a trainer with the same task, settings and plan."""
        live, best = self._live_tensors(), _under("best.", tensors)
        fits = fit_each_other({name: tensors[name] for name in live}, live)
        if not fits or (best and not fit_each_other(best, self.task.network.state_dict())):
            raise ValueError("the snapshot is of another network")
        for name, value in live.items():
            value.copy_(tensors[name])
        carried = _under("carried.", tensors).items()
        self.task.carried = {name: send(self.team.own_rows(value), self.device) for name, value in carried}
        self.best_weights = best or None
        self.progress = Progress(**{**progress, "log": [Measured(**line) for line in progress["log"]]})

    def _live_tensors(self) -> dict[str, Tensor]:
        parts = {
            "network": self.task.network.state_dict(),
            "optimizer": self.optimizer.state,
            "average": self.average.state if self.average else {},
        }
        return {f"{part}.{name}": value for part, values in parts.items() for name, value in values.items()}


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
