"""Where a study's trials run. None of it is part of the study, so it may change when one is resumed."""

from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from gatewright.devices import choose_device
from gatewright.errors import InputError
from gatewright.models.validated import Validated, setting
from gatewright.study.cluster import cluster_pool
from gatewright.study.pools import ExecutorPool, Pool, local_pool


@dataclass(frozen=True, kw_only=True)
class Placement(Validated):
    """By default the trials run in this process, one at a time."""

    jobs: int = setting(1, least=1, most=1024)
    scheduler: str | None = None
    threads: int | None = setting(None, least=1, most=1024)
    device: str = "auto"
    """It is looked up where each trial runs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler is not None and not self.scheduler.strip():
            raise InputError("The scheduler's address is empty. Give one such as tcp://HOST:8786.")
        if self.scheduler and self.jobs > 1:
            raise InputError(
                "--jobs starts processes here and --scheduler uses a cluster. Give one of the two."
            )

    def trial_threads(self) -> int | None:
        """Jobs share this process's threads. None leaves a trial those of the process that runs it."""
        return self.threads or (max(1, torch.get_num_threads() // self.jobs) if self.jobs > 1 else None)

    def own_device(self) -> torch.device:
        """For the timing and the scoring, which are done here. Only the workers may have the named one."""
        try:
            return choose_device(self.device)
        except InputError:
            if not self.scheduler:
                raise
            return choose_device()

    def pool(self, executor: Executor | None) -> AbstractContextManager[Pool]:
        if executor is not None:
            if self.scheduler or self.jobs > 1:
                raise InputError("An executor runs the trials itself. Leave out jobs and scheduler.")
            return nullcontext(ExecutorPool(executor))
        if self.scheduler:
            return cluster_pool(self.scheduler)
        return local_pool(self.jobs) if self.jobs > 1 else nullcontext(Pool())
