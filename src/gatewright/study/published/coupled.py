"""Rana & Atique 2020: against the LSTM, the coupled cell has a lower loss, runs faster, translates better."""

from functools import partial

import torch

from gatewright.study.design import Variant
from gatewright.study.problems.pairs import PairProblem
from gatewright.study.problems.tensors import Tensors
from gatewright.study.published.claims import SPEED, beats, values_by_label
from gatewright.study.published.figures import divergences, speed_table, spread
from gatewright.study.published.four_numbers import four_number_losses
from gatewright.study.published.paper import Claim, Findings, Paper, Part, Plot, Table
from gatewright.study.published.plots import Line, dots, lines
from gatewright.study.report.wording import number
from gatewright.study.results import Results
from gatewright.text import Pairs, read_pairs

_PUBLISHED = {"lstm": "6.31438e-07", "coupled": "1.6971403e-07"}
_CELLS = tuple(map(Variant, _PUBLISHED))
_TRANSLATOR = {"hidden": 128, "batch": 64, "lr": 0.007}
_EXCERPT_PAIRS = 50


def _multi30k(quick: bool) -> PairProblem:
    train, valid, test = (read_pairs(f"multi30k:{split}") for split in ("train", "valid", "test"))
    if quick:
        valid, test = (Pairs(p.sources[:_EXCERPT_PAIRS], p.targets[:_EXCERPT_PAIRS]) for p in (valid, test))
    return PairProblem(train, valid, test)


def _noise(quick: bool) -> Tensors:
    """Sequences of 50 steps with the paper's 50 inputs. Nothing is to be learned from them."""
    numbers = torch.rand(320, 50, 51, generator=torch.Generator().manual_seed(0))
    return Tensors((numbers[..., :50], numbers[..., 50:]))


def _four_numbers() -> Findings:
    losses = {name: four_number_losses(name) for name in _PUBLISHED}
    lstm, coupled = (curve[-1] for curve in losses.values())
    claim = Claim(
        "The coupled cell reaches a lower loss than the LSTM on the four-number task.",
        "holds" if coupled < lstm else "fails",
        f"{coupled:.5e} against {lstm:.5e}, from the paper's one set of starting weights.",
    )
    rows = [[name, f"{own[0]:.9g}", f"{own[-1]:.8e}", _PUBLISHED[name]] for name, own in losses.items()]
    note = "Correct gradients do not give the paper's figures."
    table = Table("The four-number task", [["Cell", "First loss", "Last loss", "The paper"], *rows], note)
    drawn = [Line(name, place, range(len(own)), own) for place, (name, own) in enumerate(losses.items())]
    plot = Plot("four-numbers", "Loss on the four-number task", lines(drawn, "Iteration", "Loss"))
    return Findings((claim,), (table,), (plot,))


def _translation(results: Results) -> Findings:
    claim = beats(results, "The coupled cell translates better than the LSTM.", "coupled", ("lstm",), "bleu")
    rows = [["Cell", "Parameters", "Validation loss", "BLEU", "chrF", "Seconds"]] + [
        [
            standing.label,
            f"{standing.arm.parameters:,}",
            spread(trial.validation.get("loss") for trial in standing.finals),
            *(spread(results.figure(trial, name) for trial in standing.finals) for name in ("bleu", "chrf")),
            number(standing.seconds, 3),
        ]
        for standing in results.standings
    ]
    note = f"The paper measures no translation. {divergences(results)}".strip()
    plot = Plot(
        "bleu", "BLEU: the mean, and a tick for each seed", dots(values_by_label(results, "bleu"), "BLEU")
    )
    return Findings((claim,), (Table("Multi30k, English to German", rows, note),), (plot,))


def _speed(results: Results, where: str) -> Findings:
    claim = beats(
        results, f"The coupled cell runs faster than the LSTM {where}.", "coupled", ("lstm",), SPEED
    )
    return Findings((claim,), (speed_table(results),))


PAPER = Paper(
    name="coupled",
    title="Long Short-Term Memory Used for Enhancing Bilingual Machine Translation Approach",
    citation="Rana & Atique 2020",
    apart=_four_numbers,
    parts={
        "translation": Part(
            about="A small translator with each cell, trained briefly on Multi30k for equal steps.",
            problem=_multi30k,
            variants=_CELLS,
            settings=_TRANSLATOR | {"steps": 2400},
            seeds=3,
            quick_steps=150,
            findings=_translation,
            metrics=("bleu", "chrf"),
        ),
        "speed": Part(
            about="One layer of the paper's size, timed on batches of 32 random sequences of 50 steps.",
            problem=_noise,
            variants=_CELLS,
            settings={"hidden": 100, "batch": 32, "lr": 0.001, "steps": 400, "validations": 1},
            seeds=6,
            quick_steps=50,
            findings=partial(_speed, where="as one layer"),
        ),
        "translator-speed": Part(
            about="The same translator, timed over a few steps.",
            problem=lambda quick: _multi30k(True),
            variants=_CELLS,
            settings=_TRANSLATOR | {"steps": 100, "validations": 1},
            seeds=6,
            quick_steps=10,
            findings=partial(_speed, where="in a translator"),
        ),
    },
    choices=(
        "Translation: the paper has no experiment. This is Gatewright's translator at 128 units with its "
        "usual settings for that width, which were chosen with the LSTM.",
        "Speed: the paper gives no timing. Both cells are compiled, and whole training steps are timed.",
    ),
)
