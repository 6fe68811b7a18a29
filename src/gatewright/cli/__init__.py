"""The command line. It parses and prints, and imports torch only inside a command."""

import gc
import sys
import time

STARTED = time.monotonic()
"""A time budget counts from here, so that it covers the imports."""


def main() -> None:
    """The `gatewright` command."""
    _keep_collector_off_imports()
    from gatewright.cli.app import run

    status = run(sys.argv[1:], STARTED)
    gc.freeze()  # The exit would otherwise take torch's objects apart one by one.
    sys.exit(status)


def _keep_collector_off_imports() -> None:
    """What an import makes lives to the end, and scanning it again and again slows every start."""
    modules = 0

    def after_collection(phase: str, facts: dict[str, int]) -> None:
        nonlocal modules
        if phase == "stop" and len(sys.modules) > modules:
            modules = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(after_collection)
