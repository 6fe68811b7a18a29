"""The command line. It parses and prints, and imports torch only inside a command."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

STARTED = time.monotonic()
"""A time budget counts from here, so that it covers the imports."""


def main() -> None:
    """The `gatewright` command."""
    with _collector_off_imports():
        from gatewright.cli.app import run

        sys.exit(run(sys.argv[1:], STARTED))


@contextmanager
def _collector_off_imports() -> Iterator[None]:
    """What an import makes lives to the end, and scanning it again and again slows every start."""
    modules = 0

    def after_collection(phase: str, facts: dict[str, int]) -> None:
        nonlocal modules
        if phase == "stop" and len(sys.modules) > modules:
            modules = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(after_collection)
    try:
        yield
    finally:
        gc.callbacks.remove(after_collection)
        if "triton" in sys.modules:
            gc.unfreeze()  # Triton prints a page on whatever the exit leaves standing.
        else:
            gc.freeze()  # The exit would otherwise take torch's objects apart one by one.
