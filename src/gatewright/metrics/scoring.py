"""`score`, and the table of metrics."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pkgutil import resolve_name
from typing import Any

from gatewright.errors import InputError
from gatewright.metrics.language import language_of
from gatewright.metrics.pairs import Candidates, Pair, References, line_up
from gatewright.metrics.result import Score
from gatewright.metrics.settings import ScoreSettings

# A metric is a class, made from the language and the settings and then called on the pairs.
METRICS = {
    "bleu": "overlap:Bleu",
    "chrf": "overlap:Chrf",
    "bertscore": "bertscore:BertScore",
    "bleurt": "bleurt:Bleurt",
}
DEFAULT_METRICS = ("bleu", "chrf")


def score(
    candidates: Candidates,
    references: References,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    *,
    encoding: str | None = None,
    **options: Any,
) -> dict[str, Score]:
    """Score candidates against references, in total and line by line, and return the results by metric.

    `references[i]` is the reference of `candidates[i]`, or a list of its references. Either argument may
    be a file of one text a line, and `references` a list of paths. `options` are fields of ScoreSettings.
    """
    names, settings = metric_names(metrics), score_settings(options)
    pairs = line_up(candidates, references, encoding)
    filled = [pair for pair in pairs if not pair.blank]
    language = settings.language[:2].lower() if settings.language else None
    language = language or language_of([text for pair in filled for text in pair.references])
    # Every model loads before any runs, so that a missing one wastes no scoring.
    ready = {name: resolve_name(f"gatewright.metrics.{METRICS[name]}")(language, settings) for name in names}
    return {name: _with_blanks(measure(filled), pairs) for name, measure in ready.items()}


def metric_names(metrics: str | Iterable[str]) -> list[str]:
    """The metrics in a list or between commas, checked, each once."""
    given = ",".join(map(str, [metrics] if isinstance(metrics, str) else metrics))
    names = given.lower().replace(",", " ").split()
    for name in names or [""]:
        if name not in METRICS:
            raise InputError(f"there is no metric {name!r}: choose from {', '.join(METRICS)}")
    return list(dict.fromkeys(names))


def score_settings(options: Mapping[str, Any]) -> ScoreSettings:
    """The keywords of `score`, checked."""
    known = [field.name for field in fields(ScoreSettings)]
    for name in options:
        if name not in known:
            raise InputError(f"score has no option {name!r}: choose from {', '.join(known)}")
    return ScoreSettings(**options)


def _with_blanks(result: Score, pairs: list[Pair]) -> Score:
    """Lines that are blank on both sides count toward no total, but keep their place with a 0."""
    spread: dict[str, Any] = {}
    for name, value in result.figures(per_line=True).items():
        if isinstance(value, list):
            scores = iter(value)
            spread[name] = [0.0 if pair.blank else next(scores) for pair in pairs]
    return replace(result, **spread)
