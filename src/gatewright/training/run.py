"""One run into one folder, for any task: the deadline, the resume, the saves and the ending."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from gatewright.cells import CellSpec, resolve
from gatewright.cells.options import format_options
from gatewright.errors import InputError
from gatewright.models.cell_record import SOURCE_FILE
from gatewright.models.folder import Blueprint
from gatewright.models.loading import Model, load_as, require_kind
from gatewright.training import budget
from gatewright.training.events import Callback, DivergedError, Interrupted, Note
from gatewright.training.loop import Task, Trainer
from gatewright.training.pacer import Pacer
from gatewright.training.run_folder import RunFolder
from gatewright.training.settings import BUDGETS, Settings

_CLOSING_SECONDS, _CLOSING_SHARE = 0.6, 0.01  # kept back for the last save, a sample and the exit
_LEAST_SHARE = 0.1  # of a time budget, trained for even if reading the data took all of it


class Run:
    """`given` holds the user's settings or, on a resume, all the recorded ones."""

    def __init__(
        self,
        folder: RunFolder,
        given: Mapping[str, Any],
        trust_code: bool = False,
        callback: Callback | None = None,
        started: float | None = None,
    ) -> None:
        """`started` is the `time.monotonic()` from which a time budget counts."""
        self.folder, self.trust_code = folder, trust_code
        self.tell: Callback = callback or (lambda event: None)
        self.started = time.monotonic() if started is None else started
        self.given = dict(given)
        self.cell_choice = self.given.pop("cell", None)
        self._asked = json.loads(json.dumps(self.given))
        self.checkpoint = folder.checkpoint()
        if self.checkpoint is not None:
            recorded, self._asked = self.checkpoint.settings, self.checkpoint.origin["given"]
            for name, value in json.loads(json.dumps(self.given)).items():
                if value not in (recorded.get(name), self._asked.get(name)):
                    raise InputError(
                        f"The run in {folder.path} did not have {name} {value}. Leave that out to resume."
                    )
            self.given = {name: value for name, value in recorded.items() if value is not None}
        elif not self.given.keys() & set(BUDGETS):
            self.given["minutes"] = budget.DEFAULT_MINUTES

    def note(self, text: str) -> None:
        self.tell(Note(text))

    def cell(self) -> CellSpec:
        """The cell that the user chose, or that the resumed run has."""
        if self.checkpoint is None:
            return resolve("lstm" if self.cell_choice is None else self.cell_choice)
        return self.checkpoint.blueprint.cell.resolve(self.folder.path, self.cell_choice, self.trust_code)

    def operations(self) -> float | None:
        """The arithmetic that a time budget pays for. None under any other budget."""
        return 60 * self.given["minutes"] * budget.measure_speed() if "minutes" in self.given else None

    def fit(
        self,
        task: Task,
        settings: Settings,
        blueprint: Blueprint,
        data: str,
        validation_steps: float,
        extras: Mapping[str, bytes] | None = None,
    ) -> None:
        """Train and save, and leave the task's network with the best weights.

        Args:
            data: a digest of the training and validation data, which a resume must match.
            validation_steps: roughly how many steps one validation costs.
            extras: further files for the folder.
        """
        trainer = Trainer(task, replace(settings, cell=_cell_text(blueprint)))
        if self.checkpoint is not None:
            if data != self.checkpoint.origin["data"]:
                raise InputError(
                    f"The run in {self.folder.path} read other text. Give the same text and --valid."
                )
            trainer.restore(self.checkpoint.tensors, self.checkpoint.progress)
            self.checkpoint.tensors.clear()
        elif "minutes" in self.given:
            trainer.pacer = Pacer(
                self._deadline(), budget.MOST_EPOCHS * task.steps_per_epoch, validation_steps
            )
        origin = {"given": self._asked, "data": data}
        ended = trainer.run(self.tell, partial(self.folder.save, trainer, blueprint, origin, extras or {}))
        self.folder.close(trainer, blueprint, ended.ending)
        if trainer.pacer is not None and ended.step >= trainer.pacer.most_steps:
            self.note(
                f"Stopped after {budget.MOST_EPOCHS} epochs: more text would help, more time would not."
            )
        self.tell(ended)
        if ended.ending == "interrupted":
            if not self.folder.saved:
                raise Interrupted(f"Stopped before the first validation. {self.folder.path} is unchanged.")
            raise Interrupted(f"Saved at step {ended.step:,}. To go on, repeat the command with --resume.")
        if ended.ending == "diverged":
            kept = (
                f"The last good model is in {self.folder.path}" if self.folder.saved else "Nothing was saved"
            )
            raise DivergedError(
                f"The loss is no longer finite after step {ended.step:,}. {kept}. Try a lower --lr or --clip."
            )

    def _deadline(self) -> float:
        seconds = 60 * self.given["minutes"]
        deadline = self.started + (1 - _CLOSING_SHARE) * seconds - _CLOSING_SECONDS
        earliest = time.monotonic() + _LEAST_SHARE * seconds
        if deadline < earliest:
            self.note("Getting ready took up the time budget, so this run will be late. Give more --minutes.")
        return max(deadline, earliest)


def run_into(
    out: str | PathLike[str],
    kind: type[Model],
    given: Mapping[str, Any],
    train: Callable[[Run, Model | None], Model],
    *,
    start_from: str | PathLike[str] | None,
    resume: bool,
    overwrite: bool,
    trust_code: bool,
    callback: Callback | None,
    started: float | None,
) -> Model:
    """Hold the folder while `train` runs. It gets the run, and the model to fine-tune if there is one."""
    path = Path(out).expanduser()
    if start_from is not None and Path(start_from).expanduser().resolve() == path.resolve():
        raise InputError(f"Fine-tuning into {path} would put the original at risk. Choose another folder.")
    with RunFolder(path, resume=resume, overwrite=overwrite) as folder:
        if resume and folder.finished:
            model = load_as(kind, path, cell=given.get("cell"), trust_code=trust_code)
            if callback is not None:
                callback(Note(f"The run in {path} had already finished. To train further, use --start-from."))
            return model
        if resume and folder.has_model:
            require_kind(kind, path)
        run, base = Run(folder, given, trust_code, callback, started), None
        if start_from is not None and run.checkpoint is None:
            base = load_as(kind, start_from, cell=run.cell_choice, trust_code=trust_code)
        return train(run, base)


def _cell_text(blueprint: Blueprint) -> str:
    """The cell as a settings file in the model's folder names it."""
    cell = blueprint.cell
    name = cell.name if cell.built_in else f"{SOURCE_FILE}:{cell.name}"
    return f"{name}({format_options(cell.saved_options)})" if cell.options else name
