"""Printing. Nothing here reads markup, so a user's text stays text."""

import json
import os
import sys
from pathlib import Path
from typing import TextIO

# A corpus may hold escape codes, which a terminal would obey.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def harmless(text: str) -> str:
    """The text with its control characters spelled out."""
    return text.translate(_CONTROLS)


def say(text: str) -> None:
    """A line of progress or an error, on standard error. A closed or full log must not cost the work."""
    try:
        print(harmless(text), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send the rest of a broken stream nowhere, or else Python's exit would fail on it again."""
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def write(text: str) -> None:
    """A part of the result, on standard output. A file or a pipe gets it unchanged."""
    print(harmless(text) if sys.stdout.isatty() else text, end="", flush=sys.stdout.isatty())


def write_json(values: object) -> None:
    """The result as one line of JSON."""
    write(json.dumps(values) + "\n")
