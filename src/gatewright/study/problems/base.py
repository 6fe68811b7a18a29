"""What a study needs of a problem."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from gatewright.cells import CellSpec
from gatewright.errors import InputError
from gatewright.study.records import Subject
from gatewright.text import DATASETS, names_dataset
from gatewright.training.loop import Task
from gatewright.training.settings import Settings


class Problem(ABC):
    """Holds its data and can be pickled, so a trial needs no file. Only `examine` runs on the test part."""

    settings_class: ClassVar[type[Settings]] = Settings
    default_budget: ClassVar[Mapping[str, Any]] = {"minutes": 1.0}
    default_seeds: ClassVar[int] = 3

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of all that decides a result, apart from the settings and the cell."""

    @abstractmethod
    def settle(self, given: Mapping[str, Any], operations: float | None = None) -> Settings:
        """Complete the settings, with the budget in steps. `operations` is what a time budget pays for."""

    @abstractmethod
    def describe(self, settings: Sequence[Any]) -> Subject:
        """The problem for a reader, given the settings of each variant."""

    @abstractmethod
    def task(self, settings: Any, cell: CellSpec) -> Task:
        """An untrained network with its training and validation data."""

    @abstractmethod
    def examine(self, task: Any, decoding: Mapping[str, Any]) -> tuple[dict[str, float], list[str]]:
        """A trained task's test figures, and its output for each of the subject's prompts."""

    def projects(self, settings: Any) -> bool:
        """Whether the network gains a projection when `hidden` and `embedding` differ."""
        return False

    def check_decoding(self, decoding: Mapping[str, Any]) -> None:
        """Refuse, before any training, what `examine` could not follow."""
        if decoding:
            raise InputError("This task writes no text. Leave out the variant's decoding.")


def overlap_cautions(train: str, valid: str, test: str) -> tuple[str, ...]:
    """A warning if the test part, known by its digest, is also one of the other two."""
    same = "training" if test == train else "validation" if test == valid else None
    return (f"The test data is the same as the {same} data, so its figures are too good.",) if same else ()


def standard_test(source: object) -> str | None:
    """The test part that belongs to a source, if that is the training part of a data set with one."""
    name = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    if not names_dataset(name):
        return None
    dataset, _, split = str(name).partition(":")
    return f"{dataset}:test" if split in ("", "train") and "test" in DATASETS[dataset].splits else None


def values_of(settings: Settings) -> dict[str, Any]:
    """The settings that are set."""
    return {name: value for name, value in vars(settings).items() if value is not None}


def token_key(given: Mapping[str, Any]) -> tuple[Any, ...]:
    """What decides a tokenizer."""
    return tuple(given.get(name) or None for name in ("tokens", "min_count", "vocabulary", "lower"))
