"""Keeps a second writer out of a folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from gatewright.errors import InputError

_LOCK = ".lock"


@contextmanager
def locked(path: Path, writer: str, check_contents: Callable[[], object]) -> Iterator[None]:
    """Hold a folder for writing. One that was made here and stays empty is removed again.

    `check_contents` may refuse a folder that has visible files, before anything is written there.
    """
    made, lock = not path.exists(), filelock.FileLock(path / _LOCK, blocking=False)
    try:
        if not made and any(not entry.name.startswith(".") for entry in path.iterdir()):
            check_contents()
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another {writer} is writing to {path}. Wait, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another folder.") from None
    try:
        yield
    finally:
        if made and {entry.name for entry in path.iterdir()} <= {_LOCK}:
            with suppress(OSError):
                (path / _LOCK).unlink(missing_ok=True)
                path.rmdir()
        lock.release()
