"""What runs a study's trials: this process, a caller's executor, or new processes on this machine."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from itertools import islice

from gatewright.errors import GatewrightError
from gatewright.study.events import Callback
from gatewright.study.parcel import pack, run_parcel
from gatewright.study.records import Outcome
from gatewright.study.trial import Trial, run_trial

KEPT = "The trials that had ended are kept"
_POLL_SECONDS = 1.0
Batches = Generator[list[Outcome], None, None]


class Pool:
    """Runs trials here, one at a time."""

    width = 1
    """How many trials are known to run at once."""

    def outcomes(self, trials: Sequence[Trial], tell: Callback) -> Batches:
        """The trials' outcomes, as they end."""
        return ([run_trial(trial, tell)] for trial in trials)


class ExecutorPool(Pool):
    """Sends trials to an executor. Each carries its data, so with `jobs` only so many are out at once."""

    def __init__(self, executor: Executor, jobs: int | None = None) -> None:
        self.executor, self.jobs, self.width = executor, jobs, jobs or 1

    def room(self, tell: Callback) -> int | None:
        """How many trials may be out now. None is all."""
        return self.jobs

    def submit(self, parcel: bytes) -> Future[Outcome]:
        return self.executor.submit(run_parcel, parcel)

    def outcomes(self, trials: Sequence[Trial], tell: Callback) -> Batches:
        parcels, left = pack(trials), len(trials)
        running: set[Future[Outcome]] = set()
        try:
            while left:
                free = max(0, (self.room(tell) or left) - len(running))
                running.update(map(self.submit, islice(parcels, free)))
                ended, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                left -= len(ended)
                # One trial's failure must not cost those that ended beside it.
                failed = {future for future in ended if future.cancelled() or future.exception()}
                yield [future.result() for future in ended - failed]
                for future in failed:
                    future.result()
        finally:
            self.abandon(running)

    def abandon(self, futures: set[Future[Outcome]]) -> None:
        if self.jobs is None:  # An executor of our own is shut down whole.
            for future in futures:
                future.cancel()


@contextmanager
def local_pool(jobs: int) -> Iterator[Pool]:
    """Processes that end with the block. Unlike multiprocessing's, they do not rerun the user's script."""
    import loky

    parent = os.getpid()

    # Local, so that it is sent by value and runs before the slow import of torch.
    def start() -> None:
        def follow() -> None:
            while os.getppid() == parent:
                time.sleep(0.5)
            os._exit(1)

        # Ctrl-C reaches them all, and is the parent's to answer.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=follow, daemon=True).start()

    executor = loky.ProcessPoolExecutor(jobs, initializer=start)
    try:
        with warnings.catch_warnings():
            # It replaces a process whose memory has grown, between two trials.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
            yield ExecutorPool(executor, jobs)
    except BrokenExecutor as error:
        raise GatewrightError(
            f"A trial's process died. {KEPT}: run it again, with fewer --jobs if memory ran out."
        ) from error
    finally:
        executor.shutdown(kill_workers=True)
