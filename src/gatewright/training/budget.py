"""The budget rule: every setting that the user leaves open, from the size of the data and of the budget.

A time budget is turned into sizes through the machine's measured speed. A budget in steps or epochs never is.
"""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from gatewright.errors import InputError
from gatewright.layers import linear
from gatewright.text import TextStatistics
from gatewright.training.batches import steps_per_epoch
from gatewright.training.settings import LanguageSettings

DEFAULT_MINUTES = 3.0
_FINE_TUNING_RATE = 0.3  # of the rate for a new model
MOST_EPOCHS = 40  # a time budget ends early rather than read a small text more often
WIDTHS = (*range(32, 256, 32), *range(256, 1024, 64), *range(1024, 2049, 256))

_TOKENS_PER_WEIGHT = 9  # tokens trained on, for each weight that a token passes through
_WEIGHTS_PER_TOKEN = 3  # at most, for each token of the data
_EFFICIENCY = 0.5  # of a training step, against one large product
_VALIDATION_SHARE = 0.03
_LARGE_VOCABULARY = 2000
_HEAD, _SAMPLES = 256, 512


@dataclass(frozen=True)
class Workload:
    """What the rule must know of a task. Weights are counted for an LSTM, so all cells get the same sizes."""

    tokens: int
    """In one epoch."""
    weights: Callable[[int], int]
    """For a width: the weights that one token passes through in training."""


@dataclass(frozen=True)
class Allowance:
    """The sizes that a budget pays for, whatever the task."""

    width: int
    tokens: float
    """To be trained on, repeats included."""
    batch_tokens: int
    settings: dict[str, Any]


def measure_speed() -> float:
    """Operations a second that training can expect here, rounded so that noise seldom changes a model."""
    x, best = torch.ones(512, 512), math.inf
    for _ in range(8):
        start = time.perf_counter()
        linear(x, x)
        best = min(best, time.perf_counter() - start)
    return _EFFICIENCY * 2 ** (round(2 * math.log2(2 * 512**3 / best)) / 2)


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
            tokens_at(width) / _TOKENS_PER_WEIGHT, _WEIGHTS_PER_TOKEN * work.tokens
        )

    width = given.get("hidden") or max(filter(affordable, WIDTHS), default=WIDTHS[0])
    tokens = max(1.0, tokens_at(width))
    batch_tokens = 2048 if "steps" in given else _within(math.sqrt(tokens), 256, 8192)
    sgd = given.get("optimizer") == "sgd"
    settings = {
        "hidden": width,
        "dropout": round(_within(0.3 * math.log(tokens / work.tokens / 3), 0, 0.5), 2),
        "lr": 1.0 if sgd else float(f"{min(0.01, 0.008 * math.sqrt(200 / width)):.2g}"),
        "weight_decay": 0.1 if given.get("optimizer", "adamw") == "adamw" else 0.0,
        "validations": given.get("epochs") or round(_within(tokens / work.tokens, 6, 20)),
    }
    return Allowance(width, tokens, max(1, round(min(batch_tokens, work.tokens / 8))), settings)


def choose_tokens(given: Mapping[str, Any], text: TextStatistics) -> dict[str, Any]:
    """The kind of token. Subwords need much text, and an alphabet that leaves room for them."""
    tokens = given.get("tokens") or ("word" if "vectors" in given else None)
    tokens = tokens or ("char" if given.get("lines") or text.size < 500_000 or text.alphabet > 500 else "bpe")
    cap = 2 ** round(math.log2(_within(text.size / 500, 512, 8192))) if tokens == "bpe" else None
    return {"tokens": tokens, "vocabulary": cap}


def language_settings(
    given: Mapping[str, Any],
    tokens: int,
    vocabulary: int,
    operations: float | None,
    fine_tuning: bool = False,
) -> dict[str, Any]:
    """The settings of a language model for `tokens` of training text. Those in `given` hold."""
    large = vocabulary > _LARGE_VOCABULARY
    samples = given.get("softmax_samples", _SAMPLES if large else 0)
    columns = min(vocabulary, given.get("softmax_head", _HEAD) + samples) if samples else vocabulary
    tied = given.get("tied", large and not given.get("one_hot") and "vectors" not in given)

    def embedding(width: int) -> int:
        return (
            vocabulary if given.get("one_hot") else given.get("embedding", width if tied else min(width, 64))
        )

    def weights(width: int, columns: int = columns) -> int:
        return 4 * width * (embedding(width) + (2 * given.get("layers", 1) - 1) * width) + columns * width

    paid = allowance(given, Workload(tokens, weights), operations)
    unroll = given.get("unroll") or min(32 if large else 48, paid.batch_tokens)
    rows = max(1, paid.batch_tokens // unroll)
    batch = given.get("batch") or (16 * round(rows / 16) if rows > 16 else rows)
    unroll = given.get("unroll") or max(1, min(unroll, tokens // batch - 1))
    epoch = max(1, steps_per_epoch(tokens, batch, unroll))
    estimate = min(max(1, round(paid.tokens / (batch * unroll))), MOST_EPOCHS * epoch)
    # A validated token goes forward only, but through the whole softmax.
    validated = _VALIDATION_SHARE * paid.tokens * 3 * weights(paid.width) / weights(paid.width, vocabulary)
    chosen = {
        **paid.settings,
        "lr": paid.settings["lr"] * (_FINE_TUNING_RATE if fine_tuning else 1),
        "embedding": embedding(paid.width),
        "tied": tied,
        "softmax_samples": samples,
        "softmax_head": _HEAD,
        "sparse": vocabulary > 8 * batch * unroll,
        "batch": batch,
        "unroll": unroll,
        "sample_length": 50 if large else 200,
        "steps": given["epochs"] * epoch if "epochs" in given else estimate,
        "valid_tokens": round(_within(validated / paid.settings["validations"], 2**14, 2**18))
        if operations is not None
        else 2**18,
    }
    return chosen | dict(given)


def check_memory(settings: LanguageSettings, vocabulary: int) -> None:
    """Refuse sizes whose weights, moments, copies and activations clearly exceed the machine's memory."""
    assert settings.hidden and settings.embedding and settings.batch and settings.unroll
    width, layers = settings.hidden, settings.layers
    weights = vocabulary * max(settings.embedding, width) if not settings.one_hot else 5 * vocabulary * width
    weights += 8 * layers * width * width
    activations = settings.batch * settings.unroll * (12 * layers * width + 2 * settings.embedding)
    needed = 4 * (6 * weights + activations)
    if hasattr(os, "sysconf") and needed > (have := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise InputError(
            f"This model needs about {needed / 1e9:,.0f} GB to train and the machine has {have / 1e9:,.0f}. "
            "Lower --hidden, --layers, --batch or --vocabulary."
        )


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
