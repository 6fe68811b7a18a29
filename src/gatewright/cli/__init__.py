"""The command line. It parses and prints, and imports torch only inside a command."""

import time

STARTED = time.monotonic()
"""A time budget counts from here, so that it covers the imports."""


def main() -> None:
    """The `gatewright` command."""
    import sys

    from gatewright.cli.app import run

    sys.exit(run(sys.argv[1:], STARTED))
