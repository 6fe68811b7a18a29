"""The budget rule: every setting that the user leaves open, from the size of the data and of the budget.

A time budget is turned into sizes through the machine's measured speed. A budget in steps or epochs never is.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from gatewright.devices import CPU, synchronize
from gatewright.layers import linear
from gatewright.text import TextStatistics
from gatewright.training.batches import steps_per_epoch

DEFAULT_MINUTES = 3.0
FINE_TUNING_RATE = 0.3  # of the rate for a new model
MOST_EPOCHS = 40  # a time budget ends early rather than read a small text more often
WIDTHS = (*range(32, 256, 32), *range(256, 1024, 64), *range(1024, 2049, 256))

_NATS_PER_WEIGHT = 80  # tokens trained on times ln(vocabulary), for each weight that a token passes through
_WEIGHTS_PER_TOKEN = 3  # at most, for each token of the data
_EFFICIENCY = 0.65  # of a training step, against one large product
_VALIDATION_SHARE = 0.03
_LARGE_VOCABULARY = 2000
_HEAD, _SAMPLES = 256, 512
_ROW_MULTIPLE = 24  # fills the kernels' tiles of 6 or 12 rows on each thread
_CELL = "mogrifier(rounds=2)"
_TIED_BOOST = 3.0  # on the scale and the rate of a tied embedding, which starts faint


@dataclass(frozen=True)
class Workload:
    """What the rule must know of a task. Weights are counted for an LSTM, so all cells get the same sizes."""

    tokens: int
    """In one epoch."""
    weights: Callable[[int], int]
    """For a width: the weights that one token passes through in training."""
    tokens_per_weight: float = 9
    """To be trained on at least, for each of those weights."""


@dataclass(frozen=True)
class Allowance:
    """The sizes that a budget pays for, whatever the task."""

    width: int
    tokens: float
    """To be trained on, repeats included."""


def measure_speed(device: torch.device = CPU) -> float:
    """Operations a second that training can expect here, rounded so that noise seldom changes a model."""
    x, best = torch.ones(512, 512, device=device), math.inf
    for _ in range(8):
        start = time.perf_counter()
        linear(x, x)
        synchronize(device)
        best = min(best, time.perf_counter() - start)
    return _EFFICIENCY * 2 ** (round(4 * math.log2(2 * 512**3 / best)) / 4)


def allowance(given: Mapping[str, Any], work: Workload, operations: float | None) -> Allowance:
    """The rule's shared part. `operations` is what a time budget pays for, and None under any other."""
    fixed_batch = given.get("batch", 0) * given.get("unroll", 0)

    def tokens_at(width: int) -> float:
        if operations is not None:
            return min(operations / (6 * work.weights(width)), MOST_EPOCHS * work.tokens)
        if "epochs" in given:
            return given["epochs"] * work.tokens
        return given["steps"] * (fixed_batch or min(2048, work.tokens / 8))

    def affordable(width: int) -> bool:
        return work.weights(width) <= min(
            tokens_at(width) / work.tokens_per_weight, _WEIGHTS_PER_TOKEN * work.tokens
        )

    width = given.get("hidden") or max(filter(affordable, WIDTHS), default=WIDTHS[0])
    return Allowance(width, max(1.0, tokens_at(width)))


def choose_tokens(given: Mapping[str, Any], text: TextStatistics) -> dict[str, Any]:
    """The kind of token. Subwords need much text, and an alphabet that leaves room for them."""
    tokens = given.get("tokens") or ("word" if "vectors" in given else None)
    tokens = tokens or ("char" if given.get("lines") or text.size < 500_000 or text.alphabet > 500 else "bpe")
    return {"tokens": tokens, "vocabulary": usual_subwords(text) if tokens == "bpe" else None}


def usual_subwords(text: TextStatistics) -> int:
    return 2 ** round(math.log2(within(text.size / 500, 512, 8192)))


def choose_cell(given: Mapping[str, Any]) -> str:
    """The cell for a user who names none. One who sizes the model, as a preset does, gets the plain LSTM."""
    return "lstm" if "hidden" in given or given.get("one_hot") else _CELL


def language_settings(
    given: Mapping[str, Any],
    tokens: int,
    vocabulary: int,
    operations: float | None,
    fine_tuning: bool = False,
    ranks: int = 1,
) -> dict[str, Any]:
    """The settings of a language model for `tokens` of training text. Those in `given` hold."""
    large = vocabulary > _LARGE_VOCABULARY
    samples = given.get("softmax_samples", _SAMPLES if large else 0)
    columns = min(vocabulary, given.get("softmax_head", _HEAD) + samples) if samples else vocabulary
    tied = given.get("tied", large and not given.get("one_hot") and "vectors" not in given)

    def embedding(width: int) -> int:
        if given.get("one_hot"):
            return vocabulary
        return given.get("embedding", min(width, max(64, width // 2) if tied else 64))

    def weights(width: int, columns: int = columns) -> int:
        output = (width + columns) * embedding(width) if tied else columns * width
        return 4 * width * (embedding(width) + (2 * given.get("layers", 1) - 1) * width) + output

    paid = allowance(given, Workload(tokens, weights, _NATS_PER_WEIGHT / math.log(vocabulary)), operations)
    batch, unroll = _batch_shape(given, tokens, paid.tokens, 32 if large else 48, ranks)
    epoch, epochs = max(1, steps_per_epoch(tokens, batch, unroll)), paid.tokens / tokens
    steps = min(max(1, round(paid.tokens / (batch * unroll))), MOST_EPOCHS * epoch)
    steps = given["epochs"] * epoch if "epochs" in given else given.get("steps", steps)
    validations = given.get("epochs") or round(within(epochs, 6, 12))
    # A validated token goes forward only, but through the whole softmax.
    validated = _VALIDATION_SHARE * paid.tokens * 3 * weights(paid.width) / weights(paid.width, vocabulary)
    # A model learns its text by heart the sooner, the more often it reads it and the larger it is.
    crowding = epochs * math.sqrt(weights(paid.width) / tokens)
    # A narrow model has no units to spare.
    dropout = within(0.14 * math.log(crowding / 1.8), 0, min(0.5, paid.width / 320))
    # Few vectors hold too little to learn a text by heart, and dropping from them only blurs the input.
    on_embedding = None if "dropout" in given else round(dropout * min(1, vocabulary / _LARGE_VOCABULARY), 2)
    optimizer = given.get("optimizer", "adamw")
    boost = _TIED_BOOST if tied and optimizer != "sgd" and "vectors" not in given else 1.0
    chosen = {
        "hidden": paid.width,
        "embedding": embedding(paid.width),
        "embedding_scale": boost,
        "embedding_rate": boost,
        "tied": tied,
        "dropout": round(dropout, 2),
        "embedding_dropout": on_embedding,
        **_updates(optimizer, paid.width, steps, epochs, fine_tuning),
        "softmax_samples": samples,
        "softmax_head": _HEAD,
        "sparse": vocabulary > 16 * batch * unroll,
        "batch": batch,
        "unroll": unroll,
        "steps": steps,
        "validations": validations,
        "valid_tokens": 2**18 if operations is None else round(within(validated / validations, 2**14, 2**18)),
        "sample_length": 50 if large else 200,
    }
    return chosen | dict(given)


def _batch_shape(
    given: Mapping[str, Any], tokens: int, trained: float, unroll: int, ranks: int
) -> tuple[int, int]:
    """The rows of a batch and the tokens in each, for `trained` tokens in all from a text of `tokens`."""
    size = 2048 if "steps" in given else within(0.6 * math.sqrt(trained), 256, 8192)
    size = max(1, round(min(size, tokens / 8)))
    unroll = given.get("unroll") or min(unroll, size)
    rows = max(1, size // unroll)
    batch = given.get("batch") or max(
        ranks, _ROW_MULTIPLE * round(rows / _ROW_MULTIPLE) if rows > 16 else rows
    )
    return batch, given.get("unroll") or max(1, min(unroll, tokens // batch - 1))


def _updates(optimizer: str, width: int, steps: int, epochs: float, fine_tuning: bool) -> dict[str, float]:
    """The rate, the weight decay and the averaging."""
    rate = 1.0 if optimizer == "sgd" else min(0.01, 0.008 * math.sqrt(200 / width))
    # Under AdamW a weight forgets in 1 / (rate x decay) steps, which should be a share of the run.
    memory = steps * min(0.4, 0.8 / math.sqrt(epochs))
    decay = min(1 / (rate * memory), 0.1 if fine_tuning else 0.5)
    return {
        "lr": float(f"{rate * (FINE_TUNING_RATE if fine_tuning else 1):.2g}"),
        "weight_decay": float(f"{decay:.2g}") if optimizer == "adamw" else 0.0,
        "average": round(within(0.12 * math.log(epochs), 0, 0.4), 2),
    }


def within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
