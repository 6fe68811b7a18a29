"""A model's folder while it is trained: who may write there, and in what order."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from gatewright import __version__
from gatewright.errors import InputError
from gatewright.models import folder
from gatewright.models.cell_record import SOURCE_FILE
from gatewright.models.folder import Blueprint, json_bytes, write_atomically
from gatewright.training.curves import draw_curves
from gatewright.training.lock import locked
from gatewright.training.loop import Trainer

CHECKPOINT = "checkpoint.safetensors"
SETTINGS, SUMMARY = "settings.json", "run.json"
METRICS, SAMPLES, CURVES = "metrics.jsonl", "samples.txt", "curves.svg"
VECTORS = "vectors.npy"


@dataclass(frozen=True)
class Checkpoint:
    """All that `--resume` needs beside the data."""

    blueprint: Blueprint
    tensors: dict[str, Tensor]
    settings: dict[str, Any]
    progress: dict[str, Any]
    origin: dict[str, Any]
    """The settings as the user gave them, and a digest of the data."""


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
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()

    @property
    def has_model(self) -> bool:
        return (self.path / folder.WEIGHTS).exists()

    @property
    def finished(self) -> bool:
        return self.has_model and not (self.path / CHECKPOINT).exists()

    def checkpoint(self) -> Checkpoint | None:
        """The run to go on with, if the user asked for that and there is one."""
        if not (self.resume and self.has_model):
            return None
        blueprint = folder.read_blueprint(self.path)
        tensors, notes = folder.read_tensors(self.path / CHECKPOINT, blueprint)
        self._installed = True
        try:
            return Checkpoint(blueprint, tensors, notes["settings"], notes["progress"], notes["origin"])
        except KeyError:
            raise folder.damaged(self.path / CHECKPOINT) from None

    def save(
        self, trainer: Trainer, blueprint: Blueprint, origin: Mapping[str, Any], extras: Mapping[str, bytes]
    ) -> None:
        """Write the checkpoint, then the best weights: the present ones, until a validation has chosen."""
        if not self._installed:
            if self.has_model and trainer.best_weights is None:
                return  # an older model gives way only to one that has been validated
            self._install(blueprint.files() | dict(extras))
        tensors, progress = trainer.snapshot()
        notes = {"settings": _recorded(trainer), "progress": progress, "origin": origin}
        folder.write_tensors(self.path / CHECKPOINT, tensors, blueprint, **notes)
        self._write_model(trainer, blueprint)
        self._write_reports(trainer, "running")

    def close(self, trainer: Trainer, blueprint: Blueprint, ending: str) -> None:
        """Record how the run ended. The checkpoint goes last, and only if there is nothing left to resume."""
        if self._installed:
            complete = ending in ("finished", "stopped early")
            if complete:
                self._write_model(trainer, blueprint)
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

    def _install(self, files: Mapping[str, bytes]) -> None:
        # The weights go first, so that they are never seen beside another model's description.
        tokenizers = (name for names in folder.TOKENIZERS.values() for name in names)
        for name in (folder.WEIGHTS, CHECKPOINT, SOURCE_FILE, SAMPLES, CURVES, METRICS, *tokenizers):
            (self.path / name).unlink(missing_ok=True)
        for name, contents in files.items():
            write_atomically(self.path / name, contents)
        self._installed = True

    def _write_model(self, trainer: Trainer, blueprint: Blueprint) -> None:
        best = trainer.best_weights
        if best is None or best is not self._saved_best:
            folder.write_tensors(
                self.path / folder.WEIGHTS, best or trainer.task.network.state_dict(), blueprint
            )
            self._saved_best = best

    def _write_reports(self, trainer: Trainer, ending: str) -> None:
        progress = trainer.progress
        lines = [{k: v for k, v in asdict(line).items() if k != "sample"} for line in progress.log]
        summary = {
            "status": ending,
            "step": progress.step,
            "seconds": progress.seconds,
            "best": next((line for line in reversed(lines) if line["best"]), None),
            "threads": torch.get_num_threads(),
            "versions": {"gatewright": __version__, "torch": torch.__version__},
        }
        samples = (f"--- step {line.step} ---\n{line.sample}\n\n" for line in progress.log if line.sample)
        reports = {
            SETTINGS: json_bytes(_recorded(trainer)),
            SUMMARY: json_bytes(summary),
            METRICS: "".join(json.dumps(line) + "\n" for line in lines).encode(),
            SAMPLES: "".join(samples).encode(),
            CURVES: draw_curves(progress.log).encode() if lines else b"",
        }
        for name, contents in reports.items():
            if contents:
                write_atomically(self.path / name, contents, durable=name == SETTINGS)


def _recorded(trainer: Trainer) -> dict[str, Any]:
    return asdict(replace(trainer.settings, steps=trainer.plan.steps, revisions=trainer.plan.revisions))
