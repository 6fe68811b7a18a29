"""`compare`: from a user's arguments to a study."""

import re
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from os import PathLike
from typing import Any

from gatewright.devices import DeviceChoice
from gatewright.errors import InputError
from gatewright.metrics import DEFAULT_METRICS
from gatewright.models.cell_record import CellChoice
from gatewright.study.command import repeating_command
from gatewright.study.design import MOST_VARIANTS, Design, Study, Variant
from gatewright.study.events import Callback
from gatewright.study.problems.base import Problem
from gatewright.study.problems.memory import memory_problem
from gatewright.study.problems.pairs import PairProblem
from gatewright.study.problems.text import TextProblem
from gatewright.study.results import Results
from gatewright.study.runner import run_study
from gatewright.training.layering import gather

Cells = str | Iterable[CellChoice | Variant] | Mapping[str, CellChoice]
_CELL_TEXT = re.compile(r"""(?:[^,(]|\((?:[^()'"]|'[^']*'|"[^"]*"|\([^()]*\))*+\)|\()+""")


def compare(
    text: Any = None,
    out: str | PathLike[str] | None = None,
    *,
    cells: Cells,
    pairs: Any = None,
    task: str | Problem | None = None,
    valid: Any = None,
    test: Any = None,
    length: int | None = None,
    seeds: int | None = None,
    match: str = "parameters",
    rates: Iterable[float] | None = None,
    widen: bool | None = None,
    level: float = 0.05,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    score_options: Mapping[str, Any] | None = None,
    preset: str | None = None,
    settings: str | PathLike[str] | None = None,
    overwrite: bool = False,
    callback: Callback | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    threads: int | None = None,
    device: DeviceChoice = "auto",
    executor: Executor | None = None,
    **flags: Any,
) -> Results:
    """Train several cells alike, judge each against the first, and write the report into the folder `out`.

    Called again, it goes on from the trials that have ended.

    Args:
        text: as for `train`. Or give `pairs`, as for `train_translator`, or `task`.
        cells: names, classes or `Variant`s; a table of them by label; or text such as "lstm,elstm(cap=1)".
        task: "adding" or "copy", with their `length`; or `Tensors`.
        test: read by each final model, once. Without it, a part of the data is held out.
        match: "parameters" sizes each cell to the first one's count, and "width" keeps `hidden`.
        rates: the learning rates to try. By default three, or only `lr` if that is set.
        widen: if a cell's best rate is at an end, all try one further. By default, unless `rates` is given.
        level: the chance of calling any cell different from the first, if none is.
        metrics: what scores the texts that the models write, with the keywords in `score_options`.
        jobs: this, `scheduler`, `threads`, `device` and `executor` place the trials, as for `run_study`.
        flags: the settings of `train` or `train_translator`. A budget is that of one trial.
    """
    if out is None:
        raise InputError("A study needs a folder. Give one as `out`.")
    if sum(data is not None for data in (text, pairs, task)) != 1:
        raise InputError("A study learns from one thing. Give text, or --pairs, or --task.")
    if length is not None and not isinstance(task, str):
        raise InputError("--length is for the adding and copy tasks. Leave it out, or give --task.")
    if flags.get("cell") is not None:
        raise InputError("A study has several cells. Give them as --cells, and leave out --cell.")
    if rates is not None and flags.get("lr") is not None:
        raise InputError("--lr fixes the rate and --rates searches for it. Give one of the two.")
    variants = _variants(cells)
    kind: Any = TextProblem if text is not None else PairProblem if pairs is not None else Problem
    given = gather(
        task.settings_class if isinstance(task, Problem) else kind.settings_class,
        flags,
        settings,
        preset,
        True,
    )
    given.pop("cell", None)  # a run's settings file names its cell
    if task is None:
        problem = kind.read(pairs if text is None else text, valid, test, given)
    elif valid is not None or test is not None:
        raise InputError("A task brings its own validation and test data. Leave out --valid and --test.")
    else:
        problem = task if isinstance(task, Problem) else memory_problem(str(task), length)
    design = Design(
        seeds=problem.default_seeds if seeds is None else seeds,
        match=match,
        rates=None if rates is None else tuple(rates) if isinstance(rates, Iterable) else (rates,),
        widen=widen,
        level=level,
    )
    names = (metrics,) if metrics and isinstance(metrics, str) else tuple(metrics)
    study = Study(problem, variants, given, design, names, score_options or {})
    data = {"text": text, "pairs": pairs, "task": task, "length": length, "valid": valid, "test": test}
    command = partial(repeating_command, study, data)
    where: dict[str, Any] = {"jobs": jobs, "scheduler": scheduler, "threads": threads, "device": device}
    return run_study(
        study, out, command=command, overwrite=overwrite, callback=callback, executor=executor, **where
    )


def _variants(cells: Cells) -> tuple[Variant, ...]:
    if isinstance(cells, Mapping):
        variants = [Variant(cell, label) for label, cell in cells.items()]
    else:
        listed: Any = (
            [text.strip() for text in _CELL_TEXT.findall(cells)] if isinstance(cells, str) else cells
        )
        listed = listed if isinstance(listed, Iterable) else [listed]
        variants = [cell if isinstance(cell, Variant) else Variant(cell) for cell in listed if cell != ""]
    if len(variants) < 2:
        raise InputError(f"A comparison needs 2 to {MOST_VARIANTS} cells. Give them as in --cells lstm,gru.")
    return tuple(variants)
