"""The list of commands."""

import io
import sys
import time
import warnings
from collections.abc import Sequence
from functools import partial

import typer

from gatewright import __version__
from gatewright.cli.cells import cells
from gatewright.cli.check import check
from gatewright.cli.compare import compare
from gatewright.cli.demo import demo
from gatewright.cli.evaluate import evaluate
from gatewright.cli.export import export
from gatewright.cli.failures import exit_status
from gatewright.cli.generate import generate
from gatewright.cli.output import say
from gatewright.cli.reproduce import reproduce
from gatewright.cli.score import score
from gatewright.cli.train import train
from gatewright.cli.translate import train_translator, translate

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
    command = partial(
        typer.main.get_command(app).main,
        list(arguments) or ["--help"],
        "gatewright",
        standalone_mode=False,
        obj=time.monotonic() if started is None else started,
    )
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *place: say(f"Warning: {message}")
        return exit_status(command)
