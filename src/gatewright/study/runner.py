"""Runs a study into its folder: the plan, the trials that are missing, the scores and the report."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any

import torch

from gatewright.devices import DeviceChoice
from gatewright.errors import InputError
from gatewright.metrics import METRICS
from gatewright.study import planning
from gatewright.study.design import Study
from gatewright.study.events import Callback, Planned, TrialEnded
from gatewright.study.folder import StudyFolder, read_results
from gatewright.study.placement import Placement
from gatewright.study.planning import Entrant
from gatewright.study.pools import KEPT, Pool
from gatewright.study.records import Outcome, StudyPlan
from gatewright.study.report import render
from gatewright.study.results import Results
from gatewright.study.schedule import Slot, slots_of
from gatewright.study.scoring import score_outputs
from gatewright.study.trial import Trial, using_threads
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
    jobs: int = 1,
    scheduler: str | None = None,
    threads: int | None = None,
    device: DeviceChoice = "auto",
    executor: Executor | None = None,
) -> Results:
    """Run the trials that the folder `out` lacks, and write the report there.

    Args:
        overwrite: discard the study in the folder. Without this, it must be the same study.
        callback: is told each event of `gatewright.study.events`. It may raise KeyboardInterrupt to stop.
        jobs: how many trials run at once, each in a new process on this machine.
        scheduler: the address of a Dask scheduler, whose workers each run one trial at a time.
        threads: for each trial. By default torch's, shared out among the jobs; on a cluster, the worker's.
        device: for each trial. "auto" is CUDA where the trial's machine has it, and else the CPU.
        executor: runs the trials, in place of `jobs` and `scheduler`.
    """
    tell: Callback = callback or (lambda event: None)
    options = json.loads(json.dumps(dict(study.score_options), default=str))
    entrants = planning.entrants_of(study)
    request = planning.request_of(study, entrants)
    placement = Placement(jobs=jobs, scheduler=scheduler, threads=threads, device=str(device or "auto"))
    own_device, folder = placement.own_device(), StudyFolder(out)
    try:
        with folder.locked():
            with placement.pool(executor) as pool:
                if overwrite or not folder.begun:
                    tell(Note(f"Sizing and timing {len(entrants)} cells."))
                    with using_threads(placement.trial_threads()):
                        folder.begin(_plan(study, entrants, request, command, own_device))
                plan = folder.read_plan()
                _refuse_other_request(folder, plan.request, request)
                outcomes = _run_missing(study, entrants, plan, folder, tell, pool, placement)
            _score(study.metrics, options, plan, outcomes, folder, tell, own_device)
            results = read_results(folder.path)
            for name, text in render(results).items():
                folder.write(name, text.encode(errors="backslashreplace"))
    except KeyboardInterrupt:
        raise Interrupted(f"Stopped. {KEPT}: run it again to go on.") from None
    return results


def _plan(
    study: Study, entrants: Sequence[Entrant], request: dict[str, Any], command: Command, device: torch.device
) -> StudyPlan:
    shared = planning.shared_settings(study, entrants[0], device)
    arms = planning.plan_arms(study, entrants, shared, device)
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
    pool: Pool,
    placement: Placement,
) -> list[Outcome]:
    done = folder.read_outcomes(plan)

    def missing() -> list[Slot]:
        return [slot for slot in slots_of(plan, done) if slot.name not in done]

    def progress() -> tuple[int, int, float]:
        total, left = len(slots_of(plan, done)), missing()
        seconds = [plan.arms[slot.arm].seconds for slot in left]
        return total, total - len(left), max([sum(seconds) / pool.width, *seconds])

    def trial(slot: Slot) -> Trial:
        arm = plan.arms[slot.arm]
        settings = replace(
            study.problem.settings_class.from_mapping(arm.settings), seed=slot.seed, lr=slot.rate
        )
        cell, where = entrants[slot.arm].cell, (placement.trial_threads(), placement.device)
        return Trial(slot.name, slot.arm, slot.stage, study.problem, cell, settings, arm.decoding, *where)

    tell(Planned(plan, *progress()))
    while ready := [trial(slot) for slot in missing() if slot.rate is not None]:
        with closing(pool.outcomes(ready, tell)) as batches:
            for ended in batches:
                for outcome in ended:  # All are saved before the callback can stop the study.
                    folder.save_outcome(outcome)
                for outcome in ended:
                    done[outcome.name] = outcome
                    tell(TrialEnded(outcome, *progress()))
    return list(done.values())


def _score(
    metrics: Sequence[str],
    options: Mapping[str, Any],
    plan: StudyPlan,
    outcomes: Sequence[Outcome],
    folder: StudyFolder,
    tell: Callback,
    device: torch.device,
) -> None:
    saved = folder.read_scores()
    wanted = (*metrics, plan.subject.measure) if plan.subject.references else ()
    for metric in (name for name in METRICS if name in wanted):
        earlier = saved.get(metric)
        if earlier is None or earlier.failure or earlier.options != options:
            scoring = score_outputs(metric, plan.subject, outcomes, {"device": str(device), **options})
            scoring = replace(scoring, options=dict(options))  # Another device is no reason to score again.
            if scoring.failure:
                tell(Note(f"{metric} is not measured: {scoring.failure}"))
            if not scoring.failure or earlier is None or earlier.failure:
                folder.save_scoring(metric, scoring)
