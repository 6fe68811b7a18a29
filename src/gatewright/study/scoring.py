"""Scores what the final models wrote. This follows the trials, so no worker needs a scoring model."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gatewright.errors import GatewrightError, InputError
from gatewright.metrics import METRICS, Score, ScoreSettings, score
from gatewright.study.records import Outcome, Scoring, Subject


def checked_options(metrics: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as JSON values. A wrong name is refused now, and not after hours of training."""
    for name in metrics:
        if name not in METRICS:
            raise InputError(f"There is no metric {name!r}. Choose from {', '.join(METRICS)}.")
    for name in options.keys() - vars(ScoreSettings()).keys():
        raise InputError(f"The metrics have no option {name!r}. Give keywords of `gatewright.score`.")
    ScoreSettings(**options)
    return json.loads(json.dumps(dict(options), default=str))


def score_outputs(
    metric: str, subject: Subject, outcomes: Sequence[Outcome], options: Mapping[str, Any]
) -> Scoring:
    """One metric for every trial that wrote something, or the reason why it cannot be had."""
    references = _one_line_each(subject.references)

    def measure(texts: Sequence[str]) -> Score:
        return score(_one_line_each(texts), [[text] for text in references], metric, **options)[metric]

    half = len(references) // 2
    try:
        unrelated = measure(references[half:] + references[:half]) if half else None
        scores = {outcome.name: measure(outcome.outputs) for outcome in outcomes if outcome.outputs}
    except GatewrightError as error:
        return Scoring(options=dict(options), failure=str(error))
    return Scoring(
        options=dict(options),
        signature=next((found.signature for found in scores.values()), ""),
        trials={name: _numbers(found) for name, found in scores.items()},
        unrelated=_numbers(unrelated) if unrelated else {},
    )


def _one_line_each(texts: Sequence[str]) -> list[str]:
    return [" ".join(text.split()) for text in texts]


def _numbers(found: Score) -> dict[str, float]:
    return {name: value for name, value in found.figures().items() if name != "signature"}
