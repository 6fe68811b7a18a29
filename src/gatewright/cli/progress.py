"""Draws a run's events: a bar on a terminal, plain lines anywhere else."""

import shlex
import sys
import textwrap
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Self

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from gatewright.cells import CellSpec
from gatewright.cli.output import harmless, say, write, write_json
from gatewright.models.cell_record import CellRecord
from gatewright.models.folder import read_json
from gatewright.training.events import Ended, Event, Interrupted, Measured, Note, Started, Stepped
from gatewright.training.run_folder import SUMMARY
from gatewright.training.team import own_team
from gatewright.training.translation_settings import TranslationSettings

_BAR_SECONDS, _LINE_SECONDS = 0.25, 10.0


class Display:
    """A callback for training. As a context, it also ends an interrupted command with how to go on."""

    def __init__(self, quiet: bool = False, samples: bool = True) -> None:
        self.quiet, self.samples = quiet, samples
        self._bar: Progress | None = None
        if not quiet and sys.stderr.isatty():
            columns = BarColumn(), TextColumn("{task.description}", markup=False)
            self._bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
        self._steps = self._tokens = self._recent_tokens = 0
        self._recent_loss = 0.0
        self._began = self._shown = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._stop_bar()
        if isinstance(error, Interrupted):
            if own_team().leads:
                say(str(error))
            raise typer.Exit(130)
        if isinstance(error, KeyboardInterrupt):
            say("Stopped at once. What was saved before is intact, and --resume goes on from there.")

    def __call__(self, event: Event) -> None:
        if self.quiet:
            return
        # A closed log must not cost the run.
        with suppress(OSError):
            match event:
                case Note():
                    self._print(event.text)
                case Started():
                    self._start(event)
                case Stepped():
                    self._step(event)
                case Measured():
                    self._measured(event)
                case Ended():
                    self._stop_bar()
                    if event.ending == "stopped early":
                        self._print(f"Stopped early at step {event.step:,}: validation no longer improves.")

    def _start(self, event: Started) -> None:
        s = event.settings
        shape, layers = f"{s.batch} x {getattr(s, 'unroll', None)}", str(s.layers)
        if isinstance(s, TranslationSettings):
            shape = f"{s.batch} pairs"
            layers = f"({s.encoder_blocks * s.layers} + {s.decoder_blocks * s.layers})"
        self._print(
            f"Model: {s.cell.partition('(')[0]}, {layers} x {s.hidden}, embedding {s.embedding}"
            f"{' tied' if s.tied else ''}, dropout {s.dropout:g}, {event.parameters:,} parameters."
        )
        self._print(
            f"Plan: {'about ' * event.timed}{event.steps:,} steps of {shape} "
            f"({event.steps / event.steps_per_epoch:.1f} epochs), "
            f"{s.optimizer} at {s.lr:g}." + (f" Resuming after step {event.step:,}." if event.step else "")
        )
        self._began = self._shown = time.monotonic()
        if self._bar is not None:
            self._bar.add_task("starting", total=event.steps, completed=event.step)
            self._bar.start()

    def _step(self, event: Stepped) -> None:
        now = time.monotonic()
        self._steps += 1
        self._tokens += event.tokens
        self._recent_tokens += event.tokens
        self._recent_loss += event.loss * event.tokens
        if now - self._shown < (_LINE_SECONDS if self._bar is None else _BAR_SECONDS):
            return
        left = timedelta(seconds=round((now - self._began) / self._steps * (event.steps - event.step)))
        status = (
            f"step {event.step:,}/{event.steps:,}  loss {self._recent_loss / self._recent_tokens:.3f}  "
            f"{self._tokens / (now - self._began):,.0f} tokens/s  {left} left"
        )
        self._shown, self._recent_loss, self._recent_tokens = now, 0.0, 0
        if self._bar is None:
            say(status)
        else:
            self._bar.update(
                TaskID(0), description=status, total=event.steps, completed=event.step, refresh=True
            )

    def _measured(self, event: Measured) -> None:
        if event.validation is not None:
            self._print(
                f"step {event.step:,}  epoch {event.epoch:.1f}  loss {event.loss:.3f}  "
                f"{figures_text(event.validation)}{'  (best)' if event.best else ''}"
            )
            if event.sample and self.samples:
                self._print(textwrap.indent(event.sample.strip("\n"), "    | ", lambda line: True))

    def _print(self, text: str) -> None:
        if self._bar is None:
            say(text)
        else:
            self._bar.console.out(harmless(text), highlight=False)

    def _stop_bar(self) -> None:
        if self._bar is not None and self._bar.live.is_started:
            self._bar.stop()


def report_saved(out: Path, cell: CellSpec, command: str, json: bool) -> None:
    """The result of a finished run, and the command that uses its model."""
    if not own_team().leads:
        return
    summary = read_json(out / SUMMARY)
    if json:
        write_json({"model": str(out), **summary})
        return
    best, trust = summary["best"], "" if CellRecord.of(cell).built_in else " --trust-code"
    write(f"Saved {out}: {figures_text(best['validation'])} at step {best['step']:,}.\n")
    write(f"Next: gatewright {command} {shlex.quote(str(out))}{trust}\n")


def figures_text(validation: Mapping[str, float]) -> str:
    """A validation's figures, for a line of text."""
    figures = (
        f"{name} {value:,.{3 if name == 'loss' else 2}f}"
        for name, value in validation.items()
        if name != "tokens"
    )
    return "validation " + ", ".join(figures)
