"""The study's folder, format 1.

study.json is written once. Each trial and each metric has a file of its own, sealed to that plan, and every
other file is made from these.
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

from gatewright.errors import InputError
from gatewright.metrics import METRICS
from gatewright.models.folder import json_bytes, read_json, write_atomically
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
        values = self._description()
        self._seal = _seal(values)
        if (version := values.pop(_MARK)) != FORMAT:
            raise InputError(
                f"{self.path} is a study of format {version!r}, unknown to this version. Upgrade."
            )
        with _reading(self.path / PLAN, "Put back the original, or start again with --overwrite."):
            arms = [Arm.from_mapping(arm) for arm in values["arms"]]
            return StudyPlan.from_mapping(
                values | {"arms": arms, "subject": Subject.from_mapping(values["subject"])}
            )

    def begin(self, plan: StudyPlan) -> None:
        """Start afresh. An older study's files go first, so that they are never seen beside this plan."""
        patterns = (f"{TRIALS}/cell*-s*.json", *(f"{SCORES}/{metric}.json" for metric in METRICS))
        for pattern in (REPORT, JSON, CSV, TRIALS_CSV, LATEX, *patterns):
            for path in list(self.path.glob(pattern)):
                path.unlink()
        self.write(PLAN, json_bytes({_MARK: FORMAT, **asdict(plan)}))

    def read_outcomes(self, plan: StudyPlan) -> dict[str, Outcome]:
        """The trials that have ended, by name."""
        outcomes = {}
        for slot in spare_slots(plan) + slots_of(plan, {}):
            path = self.path / TRIALS / f"{slot.name}.json"
            if path.exists():
                with _reading(path, "Delete it, and that trial will run again."):
                    values = self._sealed(path)
                    curve = [Point.from_mapping(point) for point in values["curve"]]
                    outcomes[slot.name] = found = Outcome.from_mapping(values | {"curve": curve})
                    if found.name != slot.name:
                        raise ValueError
        return outcomes

    def read_scores(self) -> dict[str, Scoring]:
        scores = {}
        for metric in METRICS:
            if (path := self.path / SCORES / f"{metric}.json").exists():
                with _reading(path, "Delete it, and that metric will be measured again."):
                    scores[metric] = Scoring.from_mapping(self._sealed(path))
        return scores

    def save_outcome(self, outcome: Outcome) -> None:
        # Scores that were made before this trial no longer cover the study.
        for metric in METRICS:
            (self.path / SCORES / f"{metric}.json").unlink(missing_ok=True)
        self.write(f"{TRIALS}/{outcome.name}.json", json_bytes({"study": self._seal, **asdict(outcome)}))

    def save_scoring(self, metric: str, scoring: Scoring) -> None:
        self.write(f"{SCORES}/{metric}.json", json_bytes({"study": self._seal, **asdict(scoring)}))

    def write(self, name: str, contents: bytes) -> None:
        (self.path / name).parent.mkdir(exist_ok=True)
        write_atomically(self.path / name, contents)

    def _description(self) -> dict[str, Any]:
        values = {}
        if os.path.lexists(self.path / PLAN):
            with _reading(self.path / PLAN, "Put back the original, or choose another folder."):
                values = read_json(self.path / PLAN)
        if _MARK not in values:
            raise InputError(f"{self.path} does not hold a study. Choose a study's folder, or a new one.")
        return values

    def _sealed(self, path: Path) -> dict[str, Any]:
        values = read_json(path)
        if values.pop("study") != self._seal:
            raise _Foreign(f"{path} was not made with the {PLAN} of its folder. Put back the original files.")
        return values


class _Foreign(InputError):
    """A record of another study."""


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
def _reading(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except _Foreign:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is damaged: cut short or edited. {remedy}") from None


def _seal(values: Mapping[str, Any]) -> str:
    """It covers the values, so that an editor's layout does not count."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
