"""One run into one folder, for any task: the deadline, the resume, the saves and the ending."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from gatewright.cells import CellSpec, resolve
from gatewright.cells.options import format_options
from gatewright.devices import DeviceChoice, is_auto
from gatewright.errors import InputError
from gatewright.models.cell_record import SOURCE_FILE, CellRecord
from gatewright.models.folder import Blueprint, damaged
from gatewright.models.loading import Model, SavedModel, blueprint_of
from gatewright.text import Tokenizer, tokenizer_from_json
from gatewright.training import budget, memory
from gatewright.training.events import Callback, DivergedError, Ended, Interrupted, Note
from gatewright.training.language_task import LanguageTask
from gatewright.training.loop import Trainer
from gatewright.training.pacer import Pacer
from gatewright.training.run_folder import CHECKPOINT, Checkpoint, RunFolder
from gatewright.training.settings import BUDGETS
from gatewright.training.team import Team, in_contact, own_team
from gatewright.training.translation_task import TranslationTask

_CLOSING_SECONDS, _CLOSING_SHARE = 0.6, 0.01  # kept back for the last save, a sample and the exit
_LEAST_SHARE = 0.1  # of a time budget, trained for even if reading the data took all of it


class Run:
    """`given` holds the user's settings or, on a resume, all the recorded ones.

    Only the team's leader touches the folder, so the ranks need no shared disk.
    """

    def __init__(
        self,
        folder: RunFolder,
        checkpoint: Checkpoint | None,
        given: Mapping[str, Any],
        team: Team,
        device: torch.device,
        trust_code: bool,
        tell: Callback,
        started: float,
    ) -> None:
        """`started` is the `time.monotonic()` from which a time budget counts."""
        self.folder, self.checkpoint, self.team, self.device = folder, checkpoint, team, device
        self.trust_code, self.tell, self.started = trust_code, tell, started
        self.given = dict(given)
        self.cell_choice = self.given.pop("cell", None)
        self.base: Any = None
        """The model to fine-tune, if there is one."""
        self._asked = json.loads(json.dumps(self.given))
        if checkpoint is not None:
            for name, value in self._asked.items():
                if value not in (checkpoint.settings.get(name), checkpoint.given.get(name)):
                    raise InputError(
                        f"The run in {folder.path} did not have {name} {value}. Leave that out to resume."
                    )
            self._asked = checkpoint.given
            self.given = {name: value for name, value in checkpoint.settings.items() if value is not None}
        elif not self.given.keys() & set(BUDGETS):
            self.given["minutes"] = budget.DEFAULT_MINUTES

    def note(self, text: str) -> None:
        self.tell(Note(text))

    def cell(self, default: str = "lstm") -> CellSpec:
        """The cell of the resumed run or the fine-tuned model, or else the one that the user chose."""
        if self.checkpoint is not None:
            return self.checkpoint.blueprint.cell.resolve(self.folder.path, self.cell_choice, self.trust_code)
        cell = (
            self.base.cell
            if self.base
            else resolve(default if self.cell_choice is None else self.cell_choice)
        )
        CellRecord.of(cell)  # refuses options that cannot be saved, before the text is read
        return cell

    def tokenizers(self) -> tuple[Tokenizer, ...]:
        """Those of the resumed run or the fine-tuned model. A new model has none yet."""
        if self.checkpoint is not None:
            return tuple(map(tokenizer_from_json, self.checkpoint.blueprint.tokenizers))
        return self.base.tokenizers if self.base else ()

    def operations(self) -> float | None:
        """The arithmetic that a time budget pays for. None under any other budget."""
        if "minutes" not in self.given:
            return None
        speeds = self.team.gather(budget.measure_speed(self.device))
        return 60 * self.given["minutes"] * min(speeds) * len(speeds)

    def fit(
        self,
        task: LanguageTask | TranslationTask,
        data: str,
        extras: Mapping[str, bytes] | None = None,
    ) -> None:
        """Train and save, and leave the task's network with the best weights.

        Args:
            data: a digest of the training and validation data, which a resume must match.
            extras: further files for the folder.
        """
        blueprint = self.checkpoint.blueprint if self.checkpoint else blueprint_of(task.model)
        settings = replace(task.settings, cell=_cell_text(blueprint))
        if len(set(self.team.gather((data, settings, blueprint.seal())))) > 1:
            raise InputError(
                "The ranks differ in their text or settings. Give each the same files and flags."
            )
        if self.base is not None:
            task.network.load_state_dict(self.base.network.state_dict())
        trainer = Trainer(task, settings, device=self.device, team=self.team)
        if self.checkpoint is not None:
            self._restore(trainer, self.checkpoint, data)
        elif "minutes" in self.given and self.team.leads:
            most_steps = budget.MOST_EPOCHS * task.steps_per_epoch
            trainer.pacer = Pacer(self._deadline(), most_steps, self.team.size * task.validation_steps)

        def save() -> None:
            tensors, progress = trainer.snapshot()
            state = Checkpoint(blueprint, tensors, trainer.recorded_settings(), progress, self._asked, data)
            self.team.from_leader(lambda: self.folder.save(trainer, state, extras or {}))

        ended = trainer.run(self.tell, save)
        self.team.from_leader(lambda: self.folder.close(trainer, blueprint, ended.ending))
        if trainer.pacer is not None and ended.step >= trainer.pacer.most_steps:
            self.note(
                f"Stopped after {budget.MOST_EPOCHS} epochs: more text would help, more time would not."
            )
        self.tell(ended)
        self._raise_if_unfinished(ended)

    def _restore(self, trainer: Trainer, checkpoint: Checkpoint, data: str) -> None:
        if data != checkpoint.data:
            raise InputError(
                f"The run in {self.folder.path} read other text. Give the same text and --valid."
            )
        try:
            trainer.restore(checkpoint.tensors, checkpoint.progress)
        except (LookupError, TypeError, ValueError):
            raise damaged(self.folder.path / CHECKPOINT) from None
        checkpoint.tensors.clear()

    def _raise_if_unfinished(self, ended: Ended) -> None:
        path, saved = self.folder.path, self.team.from_leader(lambda: self.folder.saved)
        if ended.ending == "interrupted":
            if not saved:
                raise Interrupted(f"Stopped before the first validation. {path} is unchanged.")
            flag = "--resume in place of --overwrite" if self.folder.overwrite else "--resume"
            raise Interrupted(f"Saved at step {ended.step:,}. To go on, repeat the command with {flag}.")
        if ended.ending == "diverged":
            kept = f"The last good model is in {path}" if saved else "Nothing was saved"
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
    train: Callable[[Run], Model],
    *,
    start_from: str | PathLike[str] | None,
    resume: bool,
    overwrite: bool,
    trust_code: bool,
    device: DeviceChoice,
    callback: Callback | None,
    started: float | None,
) -> Model:
    """Hold the folder while `train` runs. The model comes back on `device`, or on the CPU under "auto"."""
    started = time.monotonic() if started is None else started
    path, cell, team = Path(out).expanduser(), given.get("cell"), own_team()
    if start_from is not None and Path(start_from).expanduser().resolve() == path.resolve():
        raise InputError(f"Fine-tuning into {path} would put the original at risk. Choose another folder.")
    chosen = team.device(device)
    memory.require_memory(memory.recurrent_weights(given), 0, chosen)
    tell = callback if callback is not None and team.leads else lambda event: None
    folder = RunFolder(path, resume=resume, overwrite=overwrite)
    with in_contact(), folder if team.leads else nullcontext():
        if resume and team.from_leader(lambda: folder.finished):
            model = team.from_leader(lambda: SavedModel.read(path, kind)).build(cell, trust_code)
            tell(Note(f"The run in {path} had already finished. To train further, use --start-from."))
        else:
            checkpoint = team.from_leader(lambda: folder.checkpoint(kind))
            run = Run(folder, checkpoint, given, team, chosen, trust_code, tell, started)
            if start_from is not None and checkpoint is None:
                run.base = team.from_leader(lambda: SavedModel.read(start_from, kind)).build(cell, trust_code)
            model = train(run)
    model.network.to("cpu" if is_auto(device) else chosen)
    return model


def _cell_text(blueprint: Blueprint) -> str:
    """The cell as a settings file in the model's folder names it."""
    cell = blueprint.cell
    name = cell.name if cell.built_in else f"{SOURCE_FILE}:{cell.name}"
    return f"{name}({format_options(cell.saved_options)})" if cell.options else name
