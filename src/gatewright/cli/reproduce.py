"""`gatewright reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gatewright.cli import options
from gatewright.cli.compare import Jobs, Scheduler, Threads
from gatewright.cli.output import write, write_json


def reproduce(
    name: Annotated[
        str, Argument(metavar="PAPER", help="text-generation, elstm (a retracted paper) or coupled.")
    ],
    out: Annotated[Path, Option("--out", "-o", metavar="FOLDER", help="The folder for the studies.")],
    part: Annotated[
        list[str] | None,
        Option(
            metavar="LIST",
            help="The studies to run, or all; those in brackets run only when named. text-generation: cells, "
            "(bigrams). elstm: small, short, speed, (full-small, full-medium, full-large). "
            "coupled: translation, speed, translator-speed.",
        ),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="A few minutes, to see that it runs.")] = False,
    seeds: Annotated[int | None, Option(metavar="N", help="Trials for each cell, if not the part's.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Updates in a trial, if not the part's.")] = None,
    bertscore_model: Annotated[str | None, Option(metavar="MODEL", help="A hub name or a folder.")] = None,
    bleurt_model: Annotated[str | None, Option(metavar="MODEL", help="A hub name or a folder.")] = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    threads: Threads = None,
    device: options.Device = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the parts that are run.")] = False,
    quiet: options.Quiet = False,
    json: options.Json = False,
) -> None:
    """Test the claims of a paper on recurrent cells. Run it again to go on after an interruption."""
    from gatewright.cli.study_progress import StudyDisplay
    from gatewright.study import published
    from gatewright.study.folder import REPORT

    models = {"bertscore_model": bertscore_model, "bleurt_model": bleurt_model}
    with StudyDisplay(quiet) as display:
        found = published.reproduce(
            name,
            out,
            parts=part or None,
            quick=quick,
            seeds=seeds,
            steps=steps,
            score_options={option: model for option, model in models.items() if model},
            overwrite=overwrite,
            callback=display,
            jobs=jobs,
            scheduler=scheduler,
            threads=threads,
            device=device,
        )
    if json:
        write_json(found.values())
    else:
        write(f"{found.plain_text()}Report: {out / REPORT}\n")
