"""`reproduce`: runs a paper's studies, each into a folder of its own, and writes the report on them all."""

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from gatewright.errors import InputError
from gatewright.models.folder import json_bytes, write_atomically
from gatewright.study.events import Callback
from gatewright.study.folder import PLAN, read_results
from gatewright.study.planning import entrants_of
from gatewright.study.published import coupled, elstm, text_generation
from gatewright.study.published.paper import Paper
from gatewright.study.published.report import Reproduction, command_of
from gatewright.study.results import Results
from gatewright.study.runner import run_study
from gatewright.training.events import Note
from gatewright.training.lock import locked

PAPERS = {paper.name: paper for paper in (text_generation.PAPER, elstm.PAPER, coupled.PAPER)}
_MARK = "paper.json"


def reproduce(
    name: str,
    out: str | PathLike[str],
    *,
    parts: str | Iterable[str] | None = None,
    quick: bool = False,
    seeds: int | None = None,
    steps: int | None = None,
    score_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    callback: Callback | None = None,
    **placement: Any,
) -> Reproduction:
    """Test a paper's claims, and write the report into the folder `out`.

    Called again, it goes on from the trials that have ended. The report covers every part in the folder.

    Args:
        name: "text-generation", "elstm" (a retracted paper) or "coupled".
        parts: which of the paper's studies to run, by name. "all" is every one.
        quick: a few steps of each part, to see that it runs.
        seeds: in place of each part's own number. So is `steps`, for one trial.
        score_options: further keywords of `gatewright.score`, such as `bleurt_model`.
        overwrite: replace the parts that are run. The folder's other parts stay.
        placement: `jobs`, `scheduler`, `threads`, `device` or `executor`, as for `compare`.
    """
    if name not in PAPERS:
        raise InputError(f"There is no paper {name!r}. Choose from {', '.join(PAPERS)}.")
    paper, folder = PAPERS[name], Path(out).expanduser()
    tell: Callback = callback or (lambda event: None)
    studies = {
        part: paper.parts[part].study(quick, seeds, steps, score_options) for part in _chosen(paper, parts)
    }
    for study in studies.values():
        entrants_of(study)  # refuses wrong settings before anything is written
    with locked(folder, "study", lambda: _refuse_other_contents(folder, paper)):
        write_atomically(folder / _MARK, json_bytes({"paper": name}))
        for caution in paper.cautions:
            tell(Note(caution))
        for part, study in studies.items():
            tell(Note(f"Part {part}. {paper.parts[part].about}"))
            command = command_of(name, part, quick, seeds, steps)
            run_study(study, folder / part, command=command, overwrite=overwrite, callback=tell, **placement)
            found = Reproduction(paper, *_read_parts(paper, folder))
            for file, text in found.files().items():
                write_atomically(folder / file, text.encode(errors="backslashreplace"))
    return found


def _chosen(paper: Paper, parts: str | Iterable[str] | None) -> list[str]:
    if parts is None:
        return [name for name, part in paper.parts.items() if part.usual]
    names = ",".join([parts] if isinstance(parts, str) else parts).replace(",", " ").split()
    for name in names or [""]:
        if name not in (*paper.parts, "all"):
            raise InputError(f"{paper.name} has no part {name!r}. Choose from {', '.join(paper.parts)}, all.")
    return list(paper.parts) if "all" in names else names


def _refuse_other_contents(folder: Path, paper: Paper) -> None:
    try:
        own = json.loads((folder / _MARK).read_bytes()) == {"paper": paper.name}
    except (OSError, ValueError):
        own = False
    if not own:
        raise InputError(f"{folder} holds something other than {paper.name}'s studies. Choose a new folder.")


def _read_parts(paper: Paper, folder: Path) -> tuple[dict[str, Results], dict[str, str]]:
    """The results of the parts that have ended, and for each of the others why it has none."""
    studies, missing = {}, {}
    for name, part in paper.parts.items():
        try:
            if not (folder / name / PLAN).exists():
                raise InputError("Not run.")
            results = read_results(folder / name)
            if [arm.label for arm in results.plan.arms] != [
                each.label or each.cell for each in part.variants
            ]:
                raise InputError("Its folder holds a study of other cells.")
            studies[name] = results
        except InputError as error:
            missing[name] = str(error)
    return studies, missing
