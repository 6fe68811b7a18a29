"""One training run of a study. It reads and writes no file, so it can run in any process."""

import math
import platform
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch

from gatewright import __version__
from gatewright.cells import CellSpec
from gatewright.devices import choose_device
from gatewright.study.problems.base import Problem
from gatewright.study.records import Outcome, Point
from gatewright.training.events import Callback, Event, Interrupted, Stepped
from gatewright.training.loop import Trainer
from gatewright.training.randomness import Purpose, seeded
from gatewright.training.settings import Settings


@dataclass(frozen=True)
class Trial:
    """All that decides an outcome, apart from the machine. It can be pickled."""

    name: str
    arm: int
    stage: str
    problem: Problem
    cell: CellSpec
    settings: Settings
    decoding: Mapping[str, Any] = field(default_factory=dict)
    threads: int | None = None
    """By default, those of the process that runs it."""
    device: str = "auto"


class Stopwatch:
    """A callback that times each step, and leaves out what happens between them."""

    def __init__(self, callback: Callback | None = None) -> None:
        self.callback = callback
        self.steps: list[float] = []
        self.pauses = 0.0
        self._since = time.perf_counter()

    def __call__(self, event: Event) -> None:
        passed = time.perf_counter() - self._since
        if isinstance(event, Stepped):
            self.steps.append(passed)
        elif self.steps:
            self.pauses += passed
        if self.callback is not None:
            self.callback(event)
        self._since = time.perf_counter()

    @property
    def typical_step(self) -> float:
        return statistics.median(self.steps[1:] or self.steps or [0.0])

    def elapsed(self) -> list[float]:
        """The training time after 0, 1, 2, ... steps. The first step compiles, so a typical one stands in."""
        return list(accumulate([self.typical_step, *self.steps[1:]], initial=0.0))


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Give torch that many threads for the block."""
    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run_trial(trial: Trial, callback: Callback | None = None) -> Outcome:
    """Train, and in the final stage examine the best weights on the test data."""
    with using_threads(trial.threads):
        return _run(trial, callback)


def _run(trial: Trial, callback: Callback | None) -> Outcome:
    settings, watch = trial.settings, Stopwatch(callback)
    assert settings.lr is not None
    task = trial.problem.task(settings, trial.cell)
    trainer = Trainer(task, settings, device=choose_device(trial.device))
    ended = trainer.run(watch)
    if ended.ending == "interrupted":
        raise Interrupted
    found: dict[str, Any] = {"status": "diverged"}
    if ended.ending != "diverged" and ended.best is not None:
        test: dict[str, float] = {}
        outputs: list[str] = []
        if trial.stage == "final":
            with seeded(settings.seed, Purpose.MASKS, device=trainer.device):
                test, outputs = trial.problem.examine(task, trial.decoding)
        if all(map(math.isfinite, test.values())):
            found = {"status": ended.ending, "score": trainer.progress.best_score}
            found |= {"validation": ended.best.validation, "test": test, "outputs": outputs}
    elapsed = watch.elapsed()
    curve = (
        Point(
            step=at.step, seconds=elapsed[at.step], loss=at.loss, validation=at.validation, sample=at.sample
        )
        for at in trainer.progress.log
    )
    return Outcome(
        name=trial.name,
        arm=trial.arm,
        stage=trial.stage,
        seed=settings.seed,
        rate=settings.lr,
        steps=ended.step,
        tokens=trainer.progress.tokens,
        seconds=elapsed[ended.step],
        machine=_machine(trainer.device),
        curve=tuple(curve),
        **found,
    )


def _machine(device: torch.device) -> dict[str, Any]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    versions = {"gatewright": __version__, "torch": str(torch.__version__)}
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
        **versions,
        **({} if device.type == "cpu" else {"device": name}),
    }
