"""The study's folder, format 1.

study.json is written once. Each trial and each metric has a file of its own, sealed to that plan, and every
other file is made from these. A record's digest of its own values is checked where it has one.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from gatewright.errors import GatewrightError, InputError
from gatewright.metrics import METRICS
from gatewright.models.folder import json_bytes, read_json, write_together
from gatewright.study.records import Arm, Outcome, Point, Scoring, StudyPlan, Subject
from gatewright.study.results import Results
from gatewright.study.schedule import slots_of, spare_slots
from gatewright.training.lock import locked

FORMAT = 1
PLAN, TRIALS, SCORES = "study.json", "trials", "scores"
REPORT, JSON, CSV, TRIALS_CSV, LATEX = (
    "report.html",
    "results.json",
    "results.csv",
    "trials.csv",
    "results.tex",
)
_MARK = "gatewright_study"
_AFTER_A_FAILED_WRITE = "What was saved is intact: put that right, and run it again."


class StudyFolder:
    """Reads and writes the records. No name is ever taken from the folder's own contents."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._seal = ""

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path, "study", self._description)

    @property
    def begun(self) -> bool:
        return (self.path / PLAN).exists()

    def read_plan(self) -> StudyPlan:
        if (version := self._description()[_MARK]) != FORMAT:
            raise InputError(
                f"{self.path} is a study of format {version!r}, unknown to this version. Upgrade."
            )
        with _reading(self.path / PLAN, "Put back the original, or start again with --overwrite.") as values:
            self._seal = _seal(values)
            del values[_MARK]
            arms = [Arm.from_mapping(arm) for arm in values["arms"]]
            return StudyPlan.from_mapping(
                values | {"arms": arms, "subject": Subject.from_mapping(values["subject"])}
            )

    def begin(self, plan: StudyPlan) -> None:
        """Start afresh. An older study's files go first, so that they are never seen beside this plan."""
        patterns = (f"{TRIALS}/cell*-s*.json", *(f"{SCORES}/{metric}.json" for metric in METRICS))
        old = [str(path.relative_to(self.path)) for pattern in patterns for path in self.path.glob(pattern)]
        write_together(
            self.path,
            [(PLAN, _record({_MARK: FORMAT, **asdict(plan)}))],
            remove=[REPORT, JSON, CSV, TRIALS_CSV, LATEX, *old],
            remedy=_AFTER_A_FAILED_WRITE,
        )

    def read_outcomes(self, plan: StudyPlan) -> dict[str, Outcome]:
        """The trials that have ended, by name."""
        outcomes = {}
        for slot in spare_slots(plan) + slots_of(plan, {}):
            path = self.path / TRIALS / f"{slot.name}.json"
            if path.exists():
                with self._sealed(path, "Delete it, and that trial will run again.") as values:
                    if values["name"] != slot.name:
                        raise _Misplaced(f"{path} holds another trial. Delete it, and its own will run.")
                    curve = [Point.from_mapping(point) for point in values["curve"]]
                    outcomes[slot.name] = Outcome.from_mapping(values | {"curve": curve})
        return outcomes

    def read_scores(self) -> dict[str, Scoring]:
        scores = {}
        for metric in METRICS:
            if (path := self.path / SCORES / f"{metric}.json").exists():
                with self._sealed(path, "Delete it, and that metric will be measured again.") as values:
                    scores[metric] = Scoring.from_mapping(values)
        return scores

    def save_outcome(self, outcome: Outcome) -> None:
        # Scores that were made before this trial no longer cover the study.
        for metric in METRICS:
            (self.path / SCORES / f"{metric}.json").unlink(missing_ok=True)
        self.write(f"{TRIALS}/{outcome.name}.json", _record({"study": self._seal, **asdict(outcome)}))

    def save_scoring(self, metric: str, scoring: Scoring) -> None:
        self.write(f"{SCORES}/{metric}.json", _record({"study": self._seal, **asdict(scoring)}))

    def write(self, name: str, contents: bytes) -> None:
        path = self.path / name
        try:
            path.parent.mkdir(exist_ok=True)
        except OSError as error:
            raise GatewrightError(f"Cannot write {path}: {error.strerror}. {_AFTER_A_FAILED_WRITE}") from None
        write_together(path.parent, [(path.name, contents)], remedy=_AFTER_A_FAILED_WRITE)

    def _description(self) -> dict[str, Any]:
        try:
            values = read_json(self.path / PLAN) if os.path.lexists(self.path / PLAN) else {}
        except InputError:
            raise _damaged(self.path / PLAN, "Put back the original, or choose another folder.") from None
        if _MARK not in values:
            raise InputError(f"{self.path} does not hold a study. Choose a study's folder, or a new one.")
        return values

    @contextmanager
    def _sealed(self, path: Path, remedy: str) -> Iterator[dict[str, Any]]:
        with _reading(path, remedy) as values:
            if values.pop("study") != self._seal:
                raise _Misplaced(
                    f"{path} was not made with the {PLAN} of its folder. Put back the original files."
                )
            yield values


class _Misplaced(InputError):
    """A record of another study, or of another trial."""


def read_results(folder: str | PathLike[str]) -> Results:
    """A finished study, from its folder alone. No data is read and no code is run."""
    study = StudyFolder(folder)
    plan = study.read_plan()
    outcomes = study.read_outcomes(plan)
    names = [slot.name for slot in slots_of(plan, outcomes)]
    if left := len(names - outcomes.keys()):
        raise InputError(f"The study in {study.path} lacks {left} of its trials. Run it again to finish it.")
    return Results(plan, tuple(outcomes[name] for name in names), study.read_scores())


@contextmanager
def _reading(path: Path, remedy: str) -> Iterator[dict[str, Any]]:
    """A record's values. If the block cannot make sense of them, the error says why."""
    intact = False
    try:
        values = read_json(path)
        if "digest" in values and not (intact := values.pop("digest") == _seal(values)):
            raise ValueError
        yield values
    except _Misplaced:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        if intact:
            raise InputError(f"{path} was written by a later version. Upgrade.") from None
        raise _damaged(path, remedy) from None


def _damaged(path: Path, remedy: str) -> InputError:
    return InputError(f"{path} is damaged: cut short or edited. {remedy}")


def _record(values: Mapping[str, Any]) -> bytes:
    return json_bytes({**values, "digest": _seal(values)})


def _seal(values: Mapping[str, Any]) -> str:
    """It covers the values, so that an editor's layout does not count."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
