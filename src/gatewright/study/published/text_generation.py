"""Li & Zhang 2021: an LSTM writes better text than a GRU, and a GRU better than a peephole LSTM."""

from gatewright.study.design import Variant
from gatewright.study.problems.text import Continuations, TextProblem
from gatewright.study.published.claims import beats
from gatewright.study.published.figures import (
    PERPLEXITIES,
    divergences,
    perplexities,
    perplexity_plot,
    spread,
)
from gatewright.study.published.paper import Findings, Paper, Part, Table
from gatewright.study.report.wording import name_of
from gatewright.study.results import Results
from gatewright.text import Text, read_text
from gatewright.text.datasets import dataset_files

_SETTINGS = {
    "tokens": "word",
    "lower": True,
    "min_count": 10,
    "vectors": "cbow",
    "embedding": 128,
    "hidden": 128,
    "tied": False,
    "dropout": 0.2,
    "locked_dropout": False,
    "batch": 64,
    "unroll": 50,
    "shuffle": False,
    "softmax_samples": 0,
    "optimizer": "adam",
    "lr": 0.001,
    "beta2": 0.999,
    "clip": 5.0,
    "schedule": "constant",
    "warmup": 0.0,
    "average": 0.0,
    "plateau": True,
    "valid_tokens": 0,
    "epochs": 40,
    "sample_prompt": "there was once",
    "sample_length": 40,
}
_SEARCH = {"beam": 5, "lookahead": 5}
_NO_VECTORS = {"one_hot": True, "vectors": None, "embedding": None}
_ONE_HOT, _GREEDY, _BIGRAMS = "lstm, one-hot", "lstm, greedy", "lstm, one-hot bigrams"
_METRICS = ("bertscore", "bleurt", "bleu", "chrf")
_SCORES = (("bertscore", "precision"), ("bertscore", "recall"), ("bertscore", "score"), ("bleurt", "score"))
_PUBLISHED = {
    "lstm": ("82.34", "83.21", "82.77", "77.63"),
    "gru-cho": ("78.45", "78.13", "78.29", "71.34"),
    "peephole": ("68.25", "67.54", "67.89", "52.24"),
}
_SAMPLES = 8


def _tales(quick: bool) -> TextProblem:
    # The files' lines are wrapped, and the paper's text is a stream of words.
    tales = [" ".join(read_text(file).read().split()) + "\n" for file in dataset_files("grimm:all")]
    first, later = tales[:100], tales[100:]
    valid = [tale for tale in first if len(tale.split()) > 1000][:10]
    train = [tale for tale in first if tale not in valid]
    parts = Text.of("".join(train)), Text.of("".join(valid)), Text.of("".join(later))
    return TextProblem(*parts, Continuations(count=20 if quick else 200))


def _score_table(results: Results) -> Table:
    def percent(figures: dict[str, float], name: str) -> float | None:
        return 100 * figures[name] if name in figures else None

    trials = {metric: scoring.trials for metric, scoring in results.scores.items()}
    unrelated = {metric: scoring.unrelated for metric, scoring in results.scores.items()}
    rows = [["Cell", "BERTScore P", "R", "F1", "BLEURT", "The paper: P", "R", "F1", "BLEURT"]]
    for standing in results.standings:
        ours = [
            spread(percent(trials.get(metric, {}).get(trial.name, {}), name) for trial in standing.finals)
            for metric, name in _SCORES
        ]
        rows.append([standing.label, *ours, *_PUBLISHED.get(standing.label, "----")])
    ours = [spread([percent(unrelated.get(metric, {}), name)]) for metric, name in _SCORES]
    rows.append(["An unrelated passage", *ours, *"----"])
    signatures = [results.scores[metric].signature for metric in _METRICS[:2] if metric in results.scores]
    note = "The paper names no corpus and no scoring model, so only the order can be compared."
    return Table("Scores of the continuations, in per cent", rows, " ".join([note, *signatures]).strip())


def _sample_table(results: Results) -> Table:
    shown = [standing for standing in results.standings if standing.label in _PUBLISHED]
    samples = [{at.step: at.sample for at in standing.finals[0].curve if at.sample} for standing in shown]
    steps = sorted({step for own in samples for step in own})
    every = max(1, len(steps) // _SAMPLES)
    rows = [[f"{step:,}", *(own.get(step) or "-" for own in samples)] for step in steps[every - 1 :: every]]
    heading = ["Step", *(standing.label for standing in shown)]
    return Table("Samples during training", [heading, *rows], "The first seed, at temperature 0.8.", True)


def _cells(results: Results) -> Findings:
    contests = (
        ("The LSTM beats the GRU and the peephole LSTM", "lstm", ("gru-cho", "peephole")),
        ("The GRU beats the peephole LSTM", "gru-cho", ("peephole",)),
        ("CBOW vectors beat one-hot input", "lstm", (_ONE_HOT,)),
        ("Beam search beats greedy decoding", "lstm", (_GREEDY,)),
    )
    claims = [
        beats(results, f"{text} in {name_of(measure)}.", subject, rivals, measure)
        for text, subject, rivals in contests
        for measure in ("perplexity", "bertscore", "bleurt")
        if not (measure == "perplexity" and _GREEDY in rivals)
    ]
    rows = [[standing.label, *perplexities(standing)] for standing in results.standings]
    table = Table("Perplexity", [["Cell", *PERPLEXITIES], *rows], divergences(results))
    return Findings(
        claims,
        (_score_table(results), table, _sample_table(results)),
        (perplexity_plot(results, (*_PUBLISHED, _ONE_HOT)),),
    )


def _bigrams(results: Results) -> Findings:
    text = "CBOW vectors of words beat one-hot bigrams in {}."
    claims = [beats(results, text.format(name_of(name)), "lstm", (_BIGRAMS,), name) for name in _METRICS[:2]]
    return Findings(claims, (_score_table(results),))


_LSTM = Variant("lstm", decoding=_SEARCH)
PAPER = Paper(
    name="text-generation",
    title="Research on Text Generation Based on LSTM",
    citation="Li & Zhang 2021, doi 10.6919/ICJE.202105_7(5).0067",
    parts={
        "cells": Part(
            about="The three cells for 40 epochs, and the LSTM with one-hot input and with greedy decoding.",
            problem=_tales,
            variants=(
                _LSTM,
                Variant("gru-cho", decoding=_SEARCH),
                Variant("peephole", decoding=_SEARCH),
                Variant("lstm", _ONE_HOT, _NO_VECTORS, _SEARCH),
                Variant("lstm", _GREEDY, decoding={"temperature": 0.0}),
            ),
            settings=_SETTINGS,
            seeds=3,
            quick_steps=120,
            findings=_cells,
            metrics=_METRICS,
        ),
        "bigrams": Part(
            about="The LSTM on words with CBOW vectors, and on one-hot pairs of characters.",
            problem=_tales,
            variants=(_LSTM, Variant("lstm", _BIGRAMS, {**_NO_VECTORS, "tokens": "pair"}, _SEARCH)),
            settings=_SETTINGS,
            seeds=3,
            quick_steps=120,
            findings=_bigrams,
            metrics=_METRICS,
            usual=False,
        ),
    },
    choices=(
        "Corpus: Grimm tales 1 to 100, lower-cased. The first ten of more than 1,000 words validate and are "
        "not trained on. Tales 101 to 209 test.",
        "Optimiser: Adam at 0.001 with the norm clipped at 5, for 40 epochs. The best validation's weights "
        "are kept.",
        "CBOW: gensim's, 5 passes over the training text. The vectors are then trained with the model.",
        "References: 200 prompts of 30 words from the test tales, each with the 30 words that follow.",
        "Scoring models: roberta-large without rescaling for BERTScore, and BLEURT-20.",
    ),
)
