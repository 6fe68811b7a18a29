"""A finished study as files for people and for programs."""

from gatewright.study import folder
from gatewright.study.report import page, tables
from gatewright.study.results import Results


def render(results: Results) -> dict[str, str]:
    """The contents of each file, by name."""
    return {
        folder.JSON: tables.json_text(results),
        folder.CSV: tables.summary_csv(results),
        folder.TRIALS_CSV: tables.trials_csv(results),
        folder.LATEX: tables.latex(results),
        folder.REPORT: page.html(results),
    }
