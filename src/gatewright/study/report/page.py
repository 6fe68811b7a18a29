"""The report: one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from gatewright.metrics import METRICS
from gatewright.study.report import charts, tables, wording
from gatewright.study.results import Results, Standing, mean_of

_SAMPLES, _SAMPLE_CHARACTERS = 3, 600


def filled(template: str, **values: Any) -> str:
    """A page from its template, which gets the style sheet as `style`. Every value is escaped."""
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"number": wording.number, "name": wording.name_of, "capital": wording.capital}
    environment.filters["excerpt"] = _excerpt
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return environment.from_string(template).render(style=style, **values)


def html(results: Results) -> str:
    plan = results.plan
    count = min(_SAMPLES, len(plan.subject.prompts))
    return filled(
        files(__package__).joinpath("page.html").read_text("utf-8"),
        results=results,
        plan=plan,
        subject=plan.subject,
        wording=wording,
        tables=tables,
        charts=charts,
        bars=_bars(results.standings),
        samples=[place * len(plan.subject.prompts) // count for place in range(count)],
        shown=[
            next((trial for trial in s.finals if not trial.diverged), s.finals[0]) for s in results.standings
        ],
        metrics=_metrics(results),
        unmeasured=_unmeasured(results),
    )


def _excerpt(text: str) -> str:
    text = "".join(c if c in "\n\t" or c.isprintable() or c >= "\xa0" else "\ufffd" for c in text.strip())
    text = text.replace("\n", "↵ ")
    return text if len(text) <= _SAMPLE_CHARACTERS else text[:_SAMPLE_CHARACTERS] + "…"


def _bars(standings: Sequence[Standing]) -> dict[int, list[float]]:
    """By variant: where the mean, the bounds and each seed's difference lie, in per cent. Zero is at 50."""
    baseline = standings[0].values
    spots = {
        place: [*vars(standing.difference).values()]
        + [(own or 0) - (other or 0) for own, other in zip(standing.values, baseline, strict=True)]
        for place, standing in enumerate(standings)
        if standing.difference is not None
    }
    reach = max((abs(value) for values in spots.values() for value in values), default=0) or 1
    return {place: [round(50 + 48 * value / reach, 2) for value in values] for place, values in spots.items()}


def _metrics(results: Results) -> list[dict[str, Any]]:
    """A column for each test figure and metric, with BERTScore's precision and recall before its F1."""
    columns = []
    for measure in results.measures:
        scoring = results.scores.get(measure)
        for part in ("precision", "recall"):
            if scoring and any(part in figures for figures in scoring.trials.values()):
                means = [
                    mean_of(scoring.trials.get(trial.name, {}).get(part) for trial in standing.finals)
                    for standing in results.standings
                ]
                title = f"{wording.name_of(measure).split()[0]} {part}"
                columns.append({"title": title, "means": means, "unrelated": scoring.unrelated.get(part)})
        means = [standing.mean for standing in results.standings_on(measure)]
        unrelated = scoring.unrelated.get("score") if scoring else None
        columns.append({"title": wording.name_of(measure), "means": means, "unrelated": unrelated})
    return columns


def _unmeasured(results: Results) -> dict[str, str]:
    """By metric, why there is no figure."""
    reasons = {
        name: f"run the study again with --metric {name}"
        for name in METRICS
        if results.plan.subject.references
    }
    reasons |= {name: scoring.failure or "" for name, scoring in results.scores.items()}
    return {name: reason for name, reason in reasons.items() if reason}
