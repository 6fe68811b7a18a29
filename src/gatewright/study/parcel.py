"""A trial as bytes that another process, on any machine, can run without the sender's files."""

import hashlib
import pickle
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType

import cloudpickle

import gatewright
from gatewright.errors import EagerWarning, GatewrightError, InputError
from gatewright.study.records import Outcome
from gatewright.study.trial import Trial, run_trial
from gatewright.training.events import Event

BUSY = threading.RLock()
"""Held while a trial runs. Two in one process would draw from each other's random numbers."""
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LIBRARIES = ("gatewright", "numpy", "torch")  # even where they are installed from a clone
_UNPICKLABLE = (pickle.PicklingError, TypeError, RuntimeError)


class Abandoned(Exception):
    """Nobody waits for the trial any more."""


def pack(trials: Sequence[Trial]) -> Iterator[bytes]:
    """Each trial with its data and the user's code. They are made one by one, since the data may be large."""
    # Tokens and vectors are made on first use, from files that only this machine may have.
    for trial in {trial.arm: trial for trial in trials}.values():
        trial.problem.task(trial.settings, trial.cell)
    return map(_pickled, trials)


def run_parcel(
    parcel: bytes, threads: int | None = None, wanted: Callable[[], bool] = lambda: True
) -> Outcome:
    """Run a packed trial, for as long as it is `wanted`. `threads` is for one that names no number."""

    def watch(event: Event) -> None:
        if not wanted():
            raise Abandoned

    with BUSY, warnings.catch_warnings(action="ignore", category=EagerWarning):  # The sender has warned.
        try:
            trial = pickle.loads(parcel)
        except ImportError as error:
            raise GatewrightError(
                f"A trial needs {error.name}, which its worker lacks. Install it."
            ) from None
        return run_trial(replace(trial, threads=trial.threads or threads), watch)


@cache
def edition() -> str:
    """Tells this code from any other. Clones at different commits can have the same version."""
    files = sorted(Path(gatewright.__file__).parent.rglob("*.py"), key=Path.as_posix)
    digest = hashlib.sha256("".join(file.read_text("utf-8") for file in files).encode())
    return f"{gatewright.__version__} (code {digest.hexdigest()[:8]})"


def _pickled(trial: Trial) -> bytes:
    registered = cloudpickle.list_registry_pickle_by_value()
    # A module that cannot be sent whole goes by its name, and the worker must then be able to import it.
    with suppress(*_UNPICKLABLE), ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name not in registered and _is_the_users(name, module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(trial)
    try:
        return cloudpickle.dumps(trial)
    except _UNPICKLABLE as error:
        raise InputError(
            f"A trial of {trial.cell.name} cannot be sent to another process ({error}). "
            "Keep that out of the cell and the loss, or run the trials here."
        ) from error


def _is_the_users(name: str, module: object) -> bool:
    """Whether a module is a file of the user's own, which a worker could not import."""
    if type(module) is not ModuleType or module.__name__ != name or name.partition(".")[0] in _LIBRARIES:
        return False
    file = vars(module).get("__file__") or ""
    installed = "site-packages" in file or "dist-packages" in file or file.startswith(_STANDARD_LIBRARY)
    return file.endswith(".py") and not installed
