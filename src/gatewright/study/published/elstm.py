"""Li et al., retracted: the ELSTM models the Penn Treebank better and faster than ten other cells."""

from functools import partial

from gatewright.study.design import Variant
from gatewright.study.problems.text import Continuations, TextProblem
from gatewright.study.published.claims import SPEED, beats, values_by_label
from gatewright.study.published.figures import (
    PERPLEXITIES,
    divergences,
    perplexities,
    perplexity_plot,
    speed_table,
)
from gatewright.study.published.paper import Claim, Findings, Paper, Part, Plot, Table
from gatewright.study.published.plots import dots
from gatewright.study.report.wording import number
from gatewright.study.results import Results
from gatewright.text import read_text
from gatewright.training.presets import PRESETS

_RIVALS = ("lstm", "slim1", "slim2", "slim3", "phased", "hyper", "gru", "depth-gated", "clockwork")
_ACTIVATIONS = tuple(f"elstm(activation={name})" for name in ("sigmoid", "tanh", "relu"))
_STABILISED = Variant("elstm(cap=1)", "elstm, stabilised", {"lr": 0.25})
_CELLS = tuple(map(Variant, (*_RIVALS, "depth-adaptive", "elstm")))
_EVERY_VARIANT = (*_CELLS, *map(Variant, _ACTIVATIONS), _STABILISED)
_REFERENCE = {"small": ("121.39", "115.91"), "medium": ("86.16", "82.07"), "large": ("82.62", "78.29")}
_EXCERPT_BYTES = 10_000
_SMALL = {name: value for name, value in PRESETS["ptb-small"].items() if name != "epochs"}


def _treebank(quick: bool) -> TextProblem:
    train, valid, test = (read_text(f"ptb:{split}") for split in ("train", "valid", "test"))
    if quick:
        valid, test = valid.part(0, _EXCERPT_BYTES), test.part(0, _EXCERPT_BYTES)
    return TextProblem(train, valid, test, Continuations(count=0))


def _quality(results: Results, size: str | None = None) -> Findings:
    labels = [standing.label for standing in results.standings]
    rivals = [label for label in _RIVALS if label in labels]
    others = "the other cells" if len(rivals) > 1 else "the LSTM"
    contests = [
        (f"ELSTM as published has lower perplexity than {others}.", "elstm", rivals),
        (f"Stabilised, it has lower perplexity than {others}.", str(_STABILISED.label), rivals),
    ]
    rows = [["Cell", "Parameters", *PERPLEXITIES, "Seconds"]] + [
        [standing.label, f"{standing.arm.parameters:,}", *perplexities(standing), number(standing.seconds, 3)]
        for standing in results.standings
    ]
    if size:
        rows.append(["The LSTM of TensorFlow's tutorial, in full", "-", "-", *_REFERENCE[size], "-"])
    if len(rivals) > 1:
        contests.append(("ELU is the best output activation.", "elstm", list(_ACTIVATIONS)))
        test = dots(values_by_label(results, "perplexity"), "Test perplexity")
        plot = Plot("perplexity", "Test perplexity: the mean, and a tick for each seed", test)
    else:
        plot = perplexity_plot(results, labels)
    note = f"The paper shows its results as plots only. {divergences(results)}".strip()
    claims = [beats(results, *contest, "perplexity") for contest in contests]
    return Findings(claims, (Table("Perplexity and training time", rows, note),), (plot,))


def _speed(results: Results) -> Findings:
    claims = (
        beats(results, "ELSTM trains faster than the LSTM.", "elstm", ("lstm",), SPEED),
        beats(results, "ELSTM trains faster than all the other cells.", "elstm", _RIVALS, SPEED),
    )
    return Findings(claims, (speed_table(results),))


def _untested() -> Findings:
    evidence = "The cell depth-adaptive only approximates DA-LSTM, so it counts in no verdict."
    return Findings((Claim("ELSTM beats DA-LSTM.", "untested", evidence),))


PAPER = Paper(
    name="elstm",
    title="ELSTM: An improved long short-term memory network language model for sequence learning",
    citation="Li et al., Expert Systems 41(6) e13211, doi 10.1111/exsy.13211",
    cautions=("The journal retracted this paper.",),
    parts={
        "small": Part(
            about="The LSTM and ELSTM at the small size, for the published 13 epochs.",
            problem=_treebank,
            variants=(Variant("lstm"), Variant("elstm"), _STABILISED),
            settings=PRESETS["ptb-small"],
            seeds=1,
            quick_steps=300,
            findings=partial(_quality, size="small"),
        ),
        "short": Part(
            about="Every cell and activation at the small size, shortened to 3% of the published steps.",
            problem=_treebank,
            variants=_EVERY_VARIANT,
            # As in the published schedule, the rate falls over the last 70% of the run.
            settings=_SMALL | {"steps": 800, "schedule": "linear", "cooldown": 0.7, "validations": 2},
            seeds=3,
            quick_steps=20,
            findings=_quality,
        ),
        "speed": Part(
            about="The eleven cells at the small size, timed over a few steps.",
            problem=lambda quick: _treebank(True),
            variants=_CELLS,
            # A low rate, so that no cell diverges while it is timed.
            settings=_SMALL | {"steps": 40, "lr": 0.01, "validations": 1, "sample_length": 0},
            seeds=6,
            quick_steps=8,
            findings=_speed,
        ),
        **{
            f"full-{size}": Part(
                about=f"Every cell and activation at the {size} size, as published.",
                problem=_treebank,
                variants=_EVERY_VARIANT,
                settings=PRESETS[f"ptb-{size}"],
                seeds=1,
                quick_steps=2,
                findings=partial(_quality, size=size),
                usual=False,
            )
            for size in _REFERENCE
        },
    },
    apart=_untested,
    choices=(
        "Training: the recipe of Zaremba et al. 2014, whose sizes the paper uses, with the schedules of "
        "TensorFlow's tutorial.",
        "The other cells' options: the defaults of each, untuned. That leaves 5% of the units of phased open "
        "at a step, which is few for text.",
        "Stabilised means an output gate of at most 1, elstm(cap=1), at a quarter of the published rate. "
        "It is not the paper's cell. With the cap alone, the loss stays finite but does not settle.",
    ),
)
