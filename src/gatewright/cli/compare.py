"""`gatewright compare`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gatewright.cli import options
from gatewright.cli.output import write, write_json
from gatewright.errors import InputError
from gatewright.models.validated import setting
from gatewright.training.settings import LanguageSettings
from gatewright.training.translation_settings import TranslationSettings

if TYPE_CHECKING:
    from gatewright.study import Results


@dataclass(frozen=True, kw_only=True)
class _Flags(LanguageSettings, TranslationSettings):
    """The flags of both kinds of training, reworded where a study reads them differently."""

    cell: str = "lstm"
    minutes: float | None = setting(
        None,
        "For one trial of the first cell. The others get its steps. For text and pairs, 1.",
        group="Budget",
    )
    seed: int = setting(0, "The first of the seeds.", group="Budget")
    hidden: int | None = setting(None, "Units in each layer of the first cell.", group="Model")
    lr: float | None = setting(None, "One learning rate for all cells, with no search.", group="Optimiser")


def _study(help: str, metavar: str | None, panel: str = "Study") -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


Jobs = Annotated[int, _study("Trials to run at once, each in a process. Default: 1.", "N", "Machines")]
Scheduler = Annotated[str | None, _study("Run the trials on this Dask cluster.", "ADDRESS", "Machines")]
Threads = Annotated[
    int | None,
    _study("For each trial. Default: the cores divided by --jobs, or a worker's.", "N", "Machines"),
]


@options.with_flags(_Flags)
def compare(
    out: Annotated[Path, Option("--out", "-o", metavar="FOLDER", help="The study's folder.")],
    cells: Annotated[
        list[str],
        _study("Such as 'lstm,elstm(activation=relu),mine.py:Mine'. The first is the baseline.", "LIST"),
    ],
    text: Annotated[
        list[str] | None, Argument(metavar="TEXT", help="Files, folders, or a data set's name.")
    ] = None,
    pairs: Annotated[
        list[str] | None, _study("Translate: two aligned files, a table, or multi30k.", "FILE [FILE]")
    ] = None,
    task: Annotated[str | None, _study("A test of long memory: adding or copy.", "NAME")] = None,
    length: Annotated[int | None, _study("The steps that the task must bridge. Default: 100.", "N")] = None,
    valid: Annotated[list[str] | None, _study("Validation data, once for each file.", "FILE")] = None,
    test: Annotated[list[str] | None, _study("Test data, likewise. Else a part is held out.", "FILE")] = None,
    seeds: Annotated[
        int | None, _study("Final trials for each cell. Default: 3, and 6 for a task.", "N")
    ] = None,
    match: Annotated[
        str, _study("What the cells have equal: parameters (the default) or width.", "WHAT")
    ] = "parameters",
    rates: Annotated[
        str | None, _study("The learning rates to try, such as 0.001,0.003,0.01.", "LIST")
    ] = None,
    widen: Annotated[
        bool | None, _study("Try a further rate if the best is at an end. On without --rates.", None)
    ] = None,
    level: Annotated[
        float, _study("The chance of calling equal cells different. Default: 0.05.", "P")
    ] = 0.05,
    metric: Annotated[
        list[str] | None, _study("Of bleu, chrf, bertscore and bleurt. Default: the first two.", "LIST")
    ] = None,
    bertscore_model: Annotated[str | None, _study("A hub name or a folder.", "MODEL")] = None,
    bleurt_model: Annotated[str | None, _study("A hub name or a folder.", "MODEL")] = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    threads: Threads = None,
    device: options.Device = "auto",
    preset: options.Preset = None,
    settings: options.SettingsFile = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the study in the folder, as by default.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the study in the folder.")] = False,
    quiet: options.Quiet = False,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Train several cells alike, and report which is better. Run it again to go on after an interruption."""
    from gatewright import study
    from gatewright.cli.study_progress import StudyDisplay
    from gatewright.metrics import DEFAULT_METRICS

    if resume and overwrite:
        raise InputError("--resume keeps a study and --overwrite discards it. Give one of the two.")
    if pairs:  # An option takes one value, so the second file arrives as an argument.
        pairs, text = [*pairs, *(text or [])], None
        if len(pairs) > 2:
            raise InputError(
                f"{pairs[2]} is a third file. Give --valid or --test before each of their files."
            )
    data = {"text": text, "pairs": pairs, "valid": valid, "test": test}
    sources: dict[str, Any] = {name: options.source(names) for name, names in data.items() if names}
    models = {"bertscore_model": bertscore_model, "bleurt_model": bleurt_model}
    with StudyDisplay(quiet) as display:
        results = study.compare(
            out=out,
            cells=",".join(cells),
            task=task,
            length=length,
            seeds=seeds,
            match=match,
            rates=None if rates is None else _numbers(rates),
            widen=widen,
            level=level,
            metrics=metric or DEFAULT_METRICS,
            score_options={name: model for name, model in models.items() if model},
            preset=preset,
            settings=settings,
            overwrite=overwrite,
            callback=display,
            jobs=jobs,
            scheduler=scheduler,
            threads=threads,
            device=device,
            **sources,
            **flags,
        )
    print_results(results, out, json)


def print_results(results: "Results", out: Path, json: bool) -> None:
    """A study's table and verdict, or the contents of its results.json."""
    from gatewright.study.folder import REPORT
    from gatewright.study.report import tables

    if json:
        write_json(tables.values(results))
    else:
        write(f"{tables.plain_text(results)}Report: {out / REPORT}\n")


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"Cannot read the rates {text!r}. Give numbers, as in 0.001,0.003.") from None
