"""The list of commands, and the one place where errors become a line and an exit status."""

import io
import os
import sys
import time
import warnings
from collections.abc import Sequence

import typer

from gatewright import __version__
from gatewright.cli.cells import cells
from gatewright.cli.check import check
from gatewright.cli.compare import compare
from gatewright.cli.demo import demo
from gatewright.cli.evaluate import evaluate
from gatewright.cli.export import export
from gatewright.cli.generate import generate
from gatewright.cli.output import say
from gatewright.cli.reproduce import reproduce
from gatewright.cli.score import score
from gatewright.cli.train import train
from gatewright.cli.translate import train_translator, translate
from gatewright.errors import GatewrightError

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for command in (
    demo,
    train,
    generate,
    evaluate,
    train_translator,
    translate,
    score,
    compare,
    reproduce,
    export,
    cells,
    check,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gatewright {__version__}")
        raise typer.Exit


@app.callback()
def gatewright(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version."),
) -> None:
    """Fast recurrent cells from plain PyTorch, and text models trained with them. Start with `demo`."""


def run(arguments: Sequence[str], started: float | None = None) -> int:
    """Run one command and return its exit status. A command finds `started` in its context's `obj`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place: say(f"Warning: {message}")
            status = typer.main.get_command(app).main(
                list(arguments) or ["--help"],
                "gatewright",
                standalone_mode=False,
                obj=time.monotonic() if started is None else started,
            )
        sys.stdout.flush()
    except GatewrightError as error:
        say(f"Error: {error}")
        return 1
    except typer.TyperException as error:
        say(f"Error: {error.format_message()} See --help.")
        return 2
    except OSError as error:
        if error.filename is None:  # standard output is closed or full, and the exit must not flush it again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            say(f"Error: {error.filename or 'Cannot write'}: {error.strerror}.")
        return 1
    except MemoryError:
        say("Error: Out of memory. Choose a smaller model or batch.")
        return 1
    return status or 0
