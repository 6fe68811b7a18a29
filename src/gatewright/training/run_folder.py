"""A model's folder while it is trained: who may write there, and in what order."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from gatewright import __version__
from gatewright.errors import InputError
from gatewright.models import folder
from gatewright.models.cell_record import SOURCE_FILE
from gatewright.models.folder import Blueprint, json_bytes, write_together
from gatewright.models.loading import Model, read_blueprint_of
from gatewright.models.tensor_file import read_tensors, tensor_bytes
from gatewright.training.curves import draw_curves
from gatewright.training.lock import locked
from gatewright.training.loop import Trainer

CHECKPOINT = "checkpoint.safetensors"
SETTINGS, SUMMARY = "settings.json", "run.json"
METRICS, SAMPLES, CURVES = "metrics.jsonl", "samples.txt", "curves.svg"
VECTORS = "vectors.npy"
_REPORTS = SETTINGS, SUMMARY, METRICS, SAMPLES, CURVES


@dataclass(frozen=True)
class Checkpoint:
    """All that `--resume` needs beside the data."""

    blueprint: Blueprint
    tensors: dict[str, Tensor]
    settings: dict[str, Any]
    progress: dict[str, Any]
    given: dict[str, Any]
    """The settings as the user gave them."""
    data: str
    """A digest of the training and validation data."""


class RunFolder:
    """Holds the folder's lock. Nothing in it changes before the first save, and only known names ever do.

    A folder with weights and a checkpoint is an unfinished run, one with weights alone is a finished model,
    and one without weights is a clean start.
    """

    def __init__(self, path: Path, *, resume: bool = False, overwrite: bool = False) -> None:
        if resume and overwrite:
            raise InputError("--resume keeps a run and --overwrite discards it. Give one of the two.")
        self.path, self.resume, self.overwrite = path, resume, overwrite
        self._lock = ExitStack()
        self._installed = False
        self._saved_best: object = None

    def __enter__(self) -> Self:
        self._lock.enter_context(locked(self.path, "run", self._refuse_other_files))
        if self.has_model and not (self.resume or self.overwrite):
            self._lock.close()
            cause = "a model. Choose" if self.finished else "an unfinished run. Go on with --resume, choose"
            raise InputError(f"{self.path} holds {cause} another folder, or replace it with --overwrite.")
        for leftover in self.path.glob(f"{folder.PARTIAL}*"):  # of a run that was killed as it saved
            with suppress(OSError):
                leftover.unlink()
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()

    @property
    def has_model(self) -> bool:
        return (self.path / folder.WEIGHTS).exists()

    @property
    def finished(self) -> bool:
        return self.has_model and not (self.path / CHECKPOINT).exists()

    def checkpoint(self, kind: type[Model]) -> Checkpoint | None:
        """The run to go on with, if the user asked for that and there is one."""
        if not (self.resume and self.has_model):
            return None
        blueprint = read_blueprint_of(kind, self.path)
        tensors, notes = read_tensors(self.path / CHECKPOINT, blueprint)
        self._installed = True
        try:
            settings, progress, origin = (dict(notes[name]) for name in ("settings", "progress", "origin"))
            return Checkpoint(blueprint, tensors, settings, progress, dict(origin["given"]), origin["data"])
        except (KeyError, TypeError, ValueError):
            raise folder.damaged(self.path / CHECKPOINT) from None

    def save(self, trainer: Trainer, checkpoint: Checkpoint, extras: Mapping[str, bytes]) -> None:
        """Write the checkpoint, then the best weights: the present ones, until a validation has chosen."""
        if self._installed:
            write_together(self.path, self._tensor_files(trainer, checkpoint))
        elif self.has_model and trainer.best_weights is None:
            return  # an older model gives way only to one that has been validated
        else:
            self._install(trainer, checkpoint, extras)
        self._saved_best = trainer.best_weights
        self._write_reports(trainer, "running")

    def close(self, trainer: Trainer, blueprint: Blueprint, ending: str) -> None:
        """Record how the run ended. The checkpoint goes last, and only if there is nothing left to resume."""
        if self._installed:
            complete = ending in ("finished", "stopped early")
            if complete:
                write_together(self.path, self._weights_file(trainer, blueprint))
            self._write_reports(trainer, ending)
            if complete:
                (self.path / CHECKPOINT).unlink()

    @property
    def saved(self) -> bool:
        """Whether the folder holds this run, and not nothing or an older one."""
        return self._installed

    def _refuse_other_files(self) -> None:
        with suppress(InputError):
            if "gatewright_format" in folder.read_json(self.path / folder.DESCRIPTION):
                return
        raise InputError(f"{self.path} holds other files than a model. Choose a new or empty folder.")

    def _install(self, trainer: Trainer, checkpoint: Checkpoint, extras: Mapping[str, bytes]) -> None:
        """The old weights go first and the new come last, so neither is seen beside the other's files."""
        files = checkpoint.blueprint.files() | dict(extras)
        tokenizers = (name for names in folder.TOKENIZERS.values() for name in names)
        write_together(
            self.path,
            chain(files.items(), self._tensor_files(trainer, checkpoint)),
            remove=(folder.WEIGHTS, CHECKPOINT, SOURCE_FILE, *_REPORTS, *tokenizers),
            remedy="The folder is unchanged: put that right, then start again.",
        )
        self._installed = True

    def _tensor_files(self, trainer: Trainer, checkpoint: Checkpoint) -> Iterator[tuple[str, bytes]]:
        origin = {"given": checkpoint.given, "data": checkpoint.data}
        notes = {"settings": checkpoint.settings, "progress": checkpoint.progress, "origin": origin}
        yield CHECKPOINT, tensor_bytes(checkpoint.tensors, checkpoint.blueprint, **notes)
        yield from self._weights_file(trainer, checkpoint.blueprint)

    def _weights_file(self, trainer: Trainer, blueprint: Blueprint) -> Iterator[tuple[str, bytes]]:
        best = trainer.best_weights
        if best is None or best is not self._saved_best:
            yield folder.WEIGHTS, tensor_bytes(best or trainer.task.network.state_dict(), blueprint)

    def _write_reports(self, trainer: Trainer, ending: str) -> None:
        progress = trainer.progress
        lines = [{k: v for k, v in asdict(line).items() if k != "sample"} for line in progress.log]
        summary = {
            "status": ending,
            "step": progress.step,
            "seconds": progress.seconds,
            "best": next((line for line in reversed(lines) if line["best"]), None),
            "device": str(trainer.device),
            "ranks": trainer.team.size,
            "threads": torch.get_num_threads(),
            "versions": {"gatewright": __version__, "torch": torch.__version__},
        }
        samples = (f"--- step {line.step} ---\n{line.sample}\n\n" for line in progress.log if line.sample)
        reports = {
            SETTINGS: json_bytes(trainer.recorded_settings()),
            SUMMARY: json_bytes(summary),
            METRICS: "".join(json.dumps(line) + "\n" for line in lines).encode(),
            SAMPLES: "".join(samples).encode(),
            CURVES: draw_curves(progress.log).encode() if lines else b"",
        }
        write_together(self.path, ((name, contents) for name, contents in reports.items() if contents))
