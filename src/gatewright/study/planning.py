"""Decides all that the trials share: sizes, steps and rates. It also times each variant."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from inspect import isfunction
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from gatewright.cells import Cell, CellSpec, resolve
from gatewright.devices import CPU
from gatewright.errors import GatewrightError, InputError
from gatewright.models.cell_record import CellRecord, source_of
from gatewright.study.design import Study, Variant
from gatewright.study.matching import matching_width, trained_parameters
from gatewright.study.problems.base import Problem
from gatewright.study.records import Arm
from gatewright.study.trial import Stopwatch
from gatewright.training import budget
from gatewright.training.events import Interrupted
from gatewright.training.loop import Trainer
from gatewright.training.settings import BUDGETS, Settings

_SEARCH = (1 / 3, 1, 3)  # times the rate that the budget rule chooses
_TIMED_STEPS = 8
_LONG_VALIDATION = 3.0  # seconds, beside which compiling is too little to time it again
_TIMED_RATE = 1e-6  # so that no cell diverges while it is timed
# A variant with settings of its own keeps these, which the budget rule might otherwise choose anew.
_KEPT = ("hidden", "layers", "batch", "unroll", "dropout", "lr", "validations", "average", "weight_decay")


@dataclass(frozen=True)
class Entrant:
    """A variant whose cell has been looked up."""

    label: str
    cell: CellSpec
    variant: Variant


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    step: float
    validation: float


def entrants_of(study: Study) -> list[Entrant]:
    """Look up the cells, and refuse what no trial could run."""
    found: dict[str, Entrant] = {}
    for variant in study.variants:
        cell = resolve(variant.cell)
        label = " ".join(str(variant.label or "").split()) or cell.name
        if label in found:
            raise InputError(f"{label} is in the study twice. Name each cell once, or give each a label.")
        own = {name: value for name, value in variant.settings.items() if value is not None}
        study.problem.settings_class.from_mapping(own)
        study.problem.check_decoding(variant.decoding)
        found[label] = Entrant(label, cell, variant)
    study.problem.settings_class.from_mapping(study.settings)
    return list(found.values())


def request_of(study: Study, entrants: Sequence[Entrant]) -> dict[str, Any]:
    """What decides the study's trials, as JSON values."""
    cells = [
        {
            "label": entrant.label,
            **asdict(CellRecord.of(entrant.cell)),
            "options": entrant.cell.options,  # as given, so that a cell may gain options in a later version
            "code": _code_digest(entrant.cell),
            "settings": dict(entrant.variant.settings),
            "decoding": dict(entrant.variant.decoding),
        }
        for entrant in entrants
    ]
    given = [study.settings, *(variant.settings for variant in study.variants)]
    data = [study.problem.fingerprint(), *filter(None, (_file_digest(each.get("vectors")) for each in given))]
    request = {"data": data, "cells": cells, **asdict(study.design), **study.settings}
    return json.loads(json.dumps(request))


def shared_settings(study: Study, baseline: Entrant, device: torch.device = CPU) -> Settings:
    """The settings of a variant that has none of its own. A time budget becomes the baseline's steps."""
    given = _given(study)
    if "minutes" not in given:
        return study.problem.settle(given)
    seconds = 60 * given["minutes"]
    shared = study.problem.settle(given, seconds * budget.measure_speed(device))
    settings = _own_settings(study, shared, baseline.variant)
    timing = _time(study.problem, settings, baseline, device)
    steps = max(seconds - settings.validations * timing.validation, seconds / 2) / timing.step
    most = budget.MOST_EPOCHS * study.problem.task(settings, baseline.cell).steps_per_epoch
    return replace(shared, steps=max(1, min(round(steps), most)))


def shared_rates(study: Study, shared: Settings) -> tuple[float, ...]:
    """The rates that a variant tries, unless it has one of its own."""
    assert shared.lr is not None
    if study.design.rates is not None or "lr" in study.settings:
        return study.design.rates or (shared.lr,)
    return tuple(float(f"{shared.lr * factor:.2g}") for factor in _SEARCH)


def spare_rates(study: Study, rates: Sequence[float]) -> tuple[float, ...]:
    """The next rate below and above, in the ratio of their neighbours."""
    widen = study.design.rates is None if study.design.widen is None else study.design.widen
    if not widen or len(rates) < 2:
        return ()
    return float(f"{rates[0] ** 2 / rates[1]:.2g}"), float(f"{rates[-1] ** 2 / rates[-2]:.2g}")


def plan_arms(
    study: Study, entrants: Sequence[Entrant], shared: Settings, device: torch.device = CPU
) -> list[Arm]:
    """Size and time each variant. A cell that cannot train fails here, before any trial."""
    arms: list[Arm] = []
    for entrant in entrants:
        own = entrant.variant.settings
        settings = _own_settings(study, shared, entrant.variant)
        if arms and study.design.match == "parameters" and "hidden" not in own:
            settings = _matched(study.problem, settings, entrant.cell, arms[0].parameters)
        timing = _time(study.problem, settings, entrant, device)
        assert settings.steps and settings.lr
        # One more validation stands for the test.
        validations = min(settings.validations, settings.steps) + 1
        arm = Arm(
            label=entrant.label,
            cell=entrant.cell.name,
            settings={name: value for name, value in asdict(settings).items() if name != "cell"},
            decoding=dict(entrant.variant.decoding),
            parameters=trained_parameters(study.problem.task(settings, entrant.cell).network),
            rates=(settings.lr,) if "lr" in own else shared_rates(study, shared),
            seconds=settings.steps * timing.step + validations * timing.validation,
        )
        arms.append(arm)
    return arms


def _given(study: Study) -> dict[str, Any]:
    default = {} if study.settings.keys() & set(BUDGETS) else study.problem.default_budget
    return {**default, **study.settings}


def _own_settings(study: Study, shared: Settings, variant: Variant) -> Settings:
    """The shared settings, but for the variant's own and those that the budget rule derives from them."""
    if not variant.settings:
        return shared
    given = _given(study)
    spend = {"epochs": given["epochs"]} if "epochs" in given else {"steps": shared.steps}
    given = {name: value for name, value in given.items() if name not in BUDGETS}
    given |= {name: getattr(shared, name) for name in _KEPT if hasattr(shared, name)}
    own = dict(variant.settings) if variant.settings.keys() & set(BUDGETS) else spend | dict(variant.settings)
    without, with_own = (
        vars(study.problem.settle({name: value for name, value in values.items() if value is not None}))
        for values in (given | spend, given | own)
    )
    return replace(
        shared, **{name: value for name, value in with_own.items() if name in own or value != without[name]}
    )


def _matched(problem: Problem, settings: Settings, cell: CellSpec, wanted: int) -> Settings:
    def resized(width: int) -> Settings:
        # A projection changes how a model learns, so all cells must have one, or none.
        if problem.projects(settings) and settings.embedding == settings.hidden:
            return replace(settings, hidden=width, embedding=width)
        if problem.projects(settings) and settings.embedding == width:
            raise ValueError
        return replace(settings, hidden=width)

    def count(width: int) -> int:
        return trained_parameters(problem.task(resized(width), cell).network)

    assert settings.hidden
    return resized(matching_width(count, wanted, settings.hidden))


def _time(problem: Problem, settings: Settings, entrant: Entrant, device: torch.device) -> Timing:
    assert settings.steps
    brief = replace(settings, steps=min(settings.steps, _TIMED_STEPS), lr=_TIMED_RATE, validations=1)
    try:
        task = problem.task(brief, entrant.cell)
        for _ in range(2):  # The first run compiles the kernels.
            watch = Stopwatch()
            if Trainer(task, brief, device=device).run(watch).ending == "interrupted":
                raise Interrupted
            if watch.pauses > _LONG_VALIDATION:
                break
    except (GatewrightError, RuntimeError, TypeError, ValueError, AssertionError, AttributeError) as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InputError(f"{entrant.label} cannot train at width {settings.hidden}: {cause}.") from error
    return Timing(max(watch.typical_step, 1e-4), watch.pauses)


def _file_digest(name: str | None) -> str | None:
    if name is None or not (path := Path(name).expanduser()).is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _code_digest(spec: CellSpec) -> str | None:
    """Tells an edited cell from the one that a study began with. A class in no file has only its bytecode."""
    if CellRecord.of(spec).built_in:
        return None
    own = spec.cell.__mro__[: spec.cell.__mro__.index(Cell)]
    methods = [member.__code__ for cls in own for member in vars(cls).values() if isfunction(member)]
    return hashlib.sha256(source_of(spec) or repr(list(map(_instructions, methods))).encode()).hexdigest()


def _instructions(code: CodeType) -> tuple[Any, ...]:
    constants = [_instructions(value) if isinstance(value, CodeType) else value for value in code.co_consts]
    return code.co_code, code.co_names, constants
