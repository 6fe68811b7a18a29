"""Scores what the final models wrote. This follows the trials, so no worker needs a scoring model."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from gatewright.errors import GatewrightError
from gatewright.metrics import Score, score
from gatewright.study.records import Outcome, Scoring, Subject

_LINE_MEANS = ("bertscore", "bleurt")
_UNRELATED = ""  # no trial has this name


def score_outputs(
    metric: str, subject: Subject, outcomes: Sequence[Outcome], options: Mapping[str, Any]
) -> Scoring:
    """One metric for every trial that wrote something, or the reason why it cannot be had."""
    references = _one_line_each(subject.references)
    written = {outcome.name: _one_line_each(outcome.outputs) for outcome in outcomes if outcome.outputs}
    if half := len(references) // 2:
        written[_UNRELATED] = references[half:] + references[:half]
    # With idf or a blank reference, a total is not the plain mean of the lines.
    together = written and metric in _LINE_MEANS and all(references) and not options.get("idf")
    try:
        scores = (_together if together else _apart)(metric, list(written.values()), references, options)
    except GatewrightError as error:
        return Scoring(options=dict(options), failure=str(error))
    numbers = dict(zip(written, map(_numbers, scores), strict=True))
    unrelated = numbers.pop(_UNRELATED, {})
    signature = scores[0].signature if numbers else ""
    return Scoring(options=dict(options), signature=signature, trials=numbers, unrelated=unrelated)


def _apart(
    metric: str, written: Sequence[list[str]], references: list[str], options: Mapping[str, Any]
) -> list[Score]:
    return [score(texts, [[text] for text in references], metric, **options)[metric] for texts in written]


def _together(
    metric: str, written: Sequence[list[str]], references: list[str], options: Mapping[str, Any]
) -> list[Score]:
    """In one call, prompt by prompt, so that the model loads once and reads each reference once."""
    count, texts = len(written), [text for row in zip(*written, strict=True) for text in row]
    (found,) = _apart(metric, [texts], [text for text in references for _ in written], options)

    def mean(lines: list[float] | None, place: int) -> Any:
        return lines and fmean(lines[place::count])

    return [
        Score(
            mean(found.lines, place),
            found.signature,
            found.lines[place::count],
            precision=mean(found.line_precisions, place),
            recall=mean(found.line_recalls, place),
        )
        for place in range(count)
    ]


def _one_line_each(texts: Sequence[str]) -> list[str]:
    return [" ".join(text.split()) for text in texts]


def _numbers(found: Score) -> dict[str, float]:
    return {name: value for name, value in found.figures().items() if name != "signature"}
