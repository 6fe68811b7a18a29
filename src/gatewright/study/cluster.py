"""Runs trials on a Dask cluster. The workers need Gatewright and none of the user's files."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from gatewright.errors import GatewrightError, InputError
from gatewright.extras import require
from gatewright.study.events import Callback
from gatewright.study.parcel import edition
from gatewright.study.pools import KEPT, Batches, ExecutorPool, Pool
from gatewright.study.records import Outcome
from gatewright.study.trial import Trial
from gatewright.training.events import Note

CONNECT_SECONDS = 10


class _Cluster(ExecutorPool):
    """One trial for each worker. Dask gives a dead worker's trial to another."""

    def __init__(self, client: Any) -> None:
        super().__init__(client.get_executor(pure=False))
        self.client, self._task = client, _task()
        self._workers: int | None = None
        self.width = max(1, self._count())

    def room(self, tell: Callback) -> int:
        before, self._workers = self._workers, self._count()
        if self._workers != before:
            tell(Note(f"Workers: {self._workers}." if self._workers else "Waiting for a worker to join."))
        self.width = max(1, self._workers)
        return self.width

    def submit(self, parcel: bytes) -> Future[Outcome]:
        if self.client.status != "running":
            raise CancelledError
        return self.executor.submit(self._task, parcel, edition())

    def outcomes(self, trials: Sequence[Trial], tell: Callback) -> Batches:
        try:
            yield from super().outcomes(trials, tell)
        except ImportError as error:
            raise GatewrightError(str(error)) from None

    def abandon(self, futures: set[Future[Outcome]]) -> None:
        """Closing the client cancels them."""

    def _count(self) -> int:
        try:
            return len(self.client.nthreads())
        except (OSError, RuntimeError, AttributeError) as error:  # the last two once the client has given up
            raise CancelledError from error


@contextmanager
def cluster_pool(address: str) -> Iterator[Pool]:
    """A connection to the scheduler. When it closes, the workers drop the trials that they are running."""
    distributed, dask = require("distributed", "cluster"), require("dask", "cluster")
    with ExitStack() as stack:
        # Dask logs tracebacks for what is told here in a line, and warns of any task that carries data.
        log = logging.getLogger("distributed")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}))
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, ImportError) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(
                f"Cannot reach a Dask scheduler at {address} ({cause}). "
                "Start `dask scheduler`, and give the address that it prints."
            ) from error
        stack.enter_context(closing(client))
        try:
            _refuse_other_pythons(client.get_versions())
            yield _Cluster(client)
        except distributed.KilledWorker as error:
            raise GatewrightError(
                f"One trial's worker died {error.allowed_failures + 1} times, last at "
                f"{error.last_worker.address}. {KEPT}: raise the workers' --memory-limit, and run it again."
            ) from error
        except CancelledError as error:
            raise GatewrightError(
                f"The scheduler at {address} was lost or restarted. {KEPT}: run it again when it is back."
            ) from error


def _refuse_other_pythons(versions: dict[str, Any]) -> None:
    """Functions travel as bytecode, which another Python would misread."""
    own = "{}.{}".format(*sys.version_info)
    machines = {f"worker at {address}": found for address, found in versions["workers"].items()}
    for name, found in {"scheduler": versions["scheduler"], **machines}.items():
        if not (python := found["host"]["python"]).startswith(f"{own}."):
            raise GatewrightError(f"The {name} runs Python {python}, and this is {own}. Use the same on all.")


def _task() -> Callable[[bytes, str], Outcome]:
    # A local function with no globals is sent by value. So the scheduler needs no Gatewright, and a worker
    # that has none, or another, can say so.
    def trial(parcel: bytes, wanted: str) -> "Outcome":
        import distributed

        worker = distributed.get_worker()
        try:
            from gatewright.study import parcel as parcels

            found = parcels.edition()
            lack = None if found == wanted else f"has Gatewright {found}"
        except ImportError as error:
            lack = f"cannot import {error.name}"
        if lack:
            raise ImportError(
                f"The worker at {worker.address} {lack}. Install Gatewright {wanted} there, as it is here, "
                "restart the worker, and run it again."
            )
        if not parcels.BUSY.acquire(timeout=1):
            raise distributed.Reschedule
        try:
            task = worker.state.tasks[worker.get_current_task()]
            return parcels.run_parcel(parcel, worker.state.nthreads, lambda: task.state != "cancelled")
        finally:
            parcels.BUSY.release()

    return trial
