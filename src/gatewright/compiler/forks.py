"""A forked child has only the thread that forked. Import this before any fork, so with the package."""

import os
import threading
from collections.abc import Callable

forked = False
"""The parent's OpenMP threads are gone, and a parallel region would wait for them for ever."""

compiling = threading.RLock()
"""Held while tracing or in LLVM. A fork waits for it, so that the child inherits nothing half done."""


def in_child(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def _after_fork() -> None:
    global forked
    forked = True
    compiling.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire, after_in_parent=compiling.release, after_in_child=_after_fork
    )
