"""The one place where a failure becomes a line and an exit status."""

import sys
from collections.abc import Callable

import typer

from gatewright.cli.output import discard, say
from gatewright.errors import GatewrightError

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")  # as torch words it


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command. Only a fault of Gatewright's own ends in a traceback."""
    try:
        status = command()
        sys.stdout.flush()
    except GatewrightError as error:
        say(f"Error: {error}")
    except typer.TyperException as error:
        say(f"Error: {error.format_message()} See --help.")
        return 2
    except OSError as error:
        _explain(error)
    except SystemExit as error:  # Typer and Rich answer a closed pipe with this
        if not isinstance(error.__context__, BrokenPipeError):
            raise
        _explain(error.__context__)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(words in str(error) for words in _OUT_OF_MEMORY):
            raise
        say("Error: Out of memory. Choose a smaller model or batch.")
    else:
        return status or 0
    return 1


def _explain(error: OSError) -> None:
    try:
        sys.stdout.flush()
    except OSError:
        discard(sys.stdout)
    if isinstance(error, BrokenPipeError):
        discard(sys.stdout)
        say("Stopped: the program that reads the output has closed it.")
    else:
        say(f"Error: {error.filename or 'Cannot write'}: {error.strerror or error}.")
