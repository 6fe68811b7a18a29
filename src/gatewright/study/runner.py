"""Runs a study into its folder: the plan, the trials that are missing, the scores and the report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import replace
from os import PathLike
from typing import Any

from gatewright.errors import InputError
from gatewright.metrics import METRICS
from gatewright.study import planning
from gatewright.study.design import Study
from gatewright.study.events import Callback, Planned, TrialEnded
from gatewright.study.folder import StudyFolder, read_results
from gatewright.study.planning import Entrant
from gatewright.study.records import Outcome, StudyPlan
from gatewright.study.report import render
from gatewright.study.results import Results
from gatewright.study.schedule import Slot, slots_of
from gatewright.study.scoring import checked_options, score_outputs
from gatewright.study.trial import Trial, run_trial
from gatewright.training.events import Interrupted, Note
from gatewright.training.settings import Settings

Command = str | Callable[[Settings, tuple[float, ...]], str]
"""What repeats a study, or a function that words it from the shared settings and the rates."""


def run_study(
    study: Study,
    out: str | PathLike[str],
    *,
    command: Command = "",
    overwrite: bool = False,
    callback: Callback | None = None,
    executor: Executor | None = None,
) -> Results:
    """Run the trials that the folder `out` lacks, and write the report there.

    Args:
        overwrite: discard the study in the folder. Without this, it must be the same study.
        callback: is told each event of `gatewright.study.events`. It may raise KeyboardInterrupt to stop.
        executor: runs the trials. By default they run here, one at a time.
    """
    tell: Callback = callback or (lambda event: None)
    options = checked_options(study.metrics, study.score_options)
    entrants = planning.entrants_of(study)
    request = planning.request_of(study, entrants)
    folder = StudyFolder(out)
    with folder.locked():
        try:
            if overwrite or not folder.begun:
                tell(Note(f"Sizing and timing {len(entrants)} cells."))
                folder.begin(_plan(study, entrants, request, command))
            plan = folder.read_plan()
            _refuse_other_request(folder, plan.request, request)
            outcomes = _run_missing(study, entrants, plan, folder, tell, executor)
            _score(study.metrics, options, plan, outcomes, folder, tell)
        except KeyboardInterrupt:
            raise Interrupted("Stopped. The trials that had ended are kept: run it again to go on.") from None
        results = read_results(folder.path)
        for name, text in render(results).items():
            folder.write(name, text.encode(errors="backslashreplace"))
    return results


def _plan(study: Study, entrants: Sequence[Entrant], request: dict[str, Any], command: Command) -> StudyPlan:
    shared = planning.shared_settings(study, entrants[0])
    arms = planning.plan_arms(study, entrants, shared)
    rates = planning.shared_rates(study, shared)
    # The search has a seed of its own, or its luck would carry over into one of the final trials.
    *seeds, search_seed = ((shared.seed + turn) % 2**63 for turn in range(study.design.seeds + 1))
    return StudyPlan(
        request=request,
        arms=tuple(arms),
        seeds=tuple(seeds),
        search_seed=search_seed,
        spare_rates=planning.spare_rates(study, rates),
        match=study.design.match,
        level=study.design.level,
        command=command if isinstance(command, str) else command(shared, rates),
        subject=study.problem.describe([type(shared).from_mapping(arm.settings) for arm in arms]),
    )


def _refuse_other_request(folder: StudyFolder, recorded: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    for name in {**recorded, **asked}:
        was, now = recorded.get(name), asked.get(name)
        if was != now:
            other = {"data": "other data", "cells": "other cells, or other code for them"}.get(name)
            other = other or (f"no {name}" if was is None else f"{name} {was}")
            raise InputError(
                f"The study in {folder.path} was begun with {other}. "
                "Repeat it as it was, choose another folder, or replace it with --overwrite."
            )


def _run_missing(
    study: Study,
    entrants: Sequence[Entrant],
    plan: StudyPlan,
    folder: StudyFolder,
    tell: Callback,
    executor: Executor | None,
) -> list[Outcome]:
    done = folder.read_outcomes(plan)

    def missing() -> list[Slot]:
        return [slot for slot in slots_of(plan, done) if slot.name not in done]

    def progress() -> tuple[int, int, float]:
        total, left = len(slots_of(plan, done)), missing()
        return total, total - len(left), sum(plan.arms[slot.arm].seconds for slot in left)

    def trial(slot: Slot) -> Trial:
        arm = plan.arms[slot.arm]
        settings = replace(
            study.problem.settings_class.from_mapping(arm.settings), seed=slot.seed, lr=slot.rate
        )
        return Trial(
            slot.name, slot.arm, slot.stage, study.problem, entrants[slot.arm].cell, settings, arm.decoding
        )

    tell(Planned(plan, *progress()))
    while ready := [trial(slot) for slot in missing() if slot.rate is not None]:
        for outcome in _outcomes(ready, tell, executor):
            folder.save_outcome(outcome)
            done[outcome.name] = outcome
            tell(TrialEnded(outcome, *progress()))
    return list(done.values())


def _outcomes(trials: Sequence[Trial], tell: Callback, executor: Executor | None) -> Iterator[Outcome]:
    if executor is None:
        yield from (run_trial(trial, tell) for trial in trials)
        return
    futures = [executor.submit(run_trial, trial) for trial in trials]
    try:
        yield from (future.result() for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()


def _score(
    metrics: Sequence[str],
    options: Mapping[str, Any],
    plan: StudyPlan,
    outcomes: Sequence[Outcome],
    folder: StudyFolder,
    tell: Callback,
) -> None:
    saved = folder.read_scores()
    wanted = (*metrics, plan.subject.measure) if plan.subject.references else ()
    for metric in (name for name in METRICS if name in wanted):
        earlier = saved.get(metric)
        if earlier is None or earlier.failure or earlier.options != options:
            scoring = score_outputs(metric, plan.subject, outcomes, options)
            if scoring.failure:
                tell(Note(f"{metric} is not measured: {scoring.failure}"))
            if not scoring.failure or earlier is None or earlier.failure:
                folder.save_scoring(metric, scoring)
