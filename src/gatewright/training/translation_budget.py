"""The budget rule for a translator: what it adds to the part that all tasks share."""

import math
from collections.abc import Mapping
from typing import Any

from gatewright.text import TextStatistics
from gatewright.training import budget
from gatewright.training.pair_batches import EncodedPairs, PairBatches

_TOKENS_PER_WEIGHT = 3  # target tokens trained on, for each weight that one passes through
_WEIGHTS_PER_TOKEN = 10  # at most, for each target token of the data
_RELATIVE_SPEED = 0.8  # against a language model, whose products are larger
_WIDTHS = [width for width in budget.WIDTHS if width >= 64]
_FIXED_PIECES = 258


def subwords(text: TextStatistics) -> int:
    """The vocabulary of one side. A large alphabet, as Chinese has, comes on top of the merges."""
    usual = budget.usual_subwords(text)
    return max(usual, _FIXED_PIECES + min(text.alphabet, 8192) + usual // 2)


def translation_settings(
    given: Mapping[str, Any],
    pairs: EncodedPairs,
    vocabulary: int,
    operations: float | None,
    fine_tuning: bool = False,
) -> dict[str, Any]:
    """The settings of a translator for these pairs and a target `vocabulary`. Those in `given` hold."""
    length = pairs.tokens / len(pairs)
    operations = operations and _RELATIVE_SPEED * operations

    def weights(width: int) -> int:
        layers, blocks = given.get("layers", 1), given.get("decoder_blocks", 2)
        encoder = 6 * layers * given.get("encoder_blocks", 2) + 2 * blocks
        decoder = (8 * layers + 2) * blocks + 4
        return round((encoder / pairs.length_ratio + decoder) * width**2) + vocabulary * width

    def paid_for(width: int) -> budget.Allowance:
        sizes = {"hidden": width, "unroll": length, "batch": given.get("batch", min(64, len(pairs)))}
        return budget.allowance({**given, **sizes}, budget.Workload(pairs.tokens, weights), operations)

    def affordable(width: int) -> bool:
        return weights(width) <= min(
            paid_for(width).tokens / _TOKENS_PER_WEIGHT, _WEIGHTS_PER_TOKEN * pairs.tokens
        )

    paid = paid_for(given.get("hidden") or max(filter(affordable, _WIDTHS), default=_WIDTHS[0]))
    embedding, epochs = given.get("embedding", paid.width), paid.tokens / pairs.tokens
    batch_tokens = min(budget.within(0.45 * math.sqrt(paid.tokens), 256, 4096), pairs.tokens / 8)
    batch = given.get("batch", max(1, round(batch_tokens / length)))
    epoch = PairBatches(pairs, batch).steps_per_epoch
    rate = 1.0 if given.get("optimizer") == "sgd" else 0.007 * math.sqrt(128 / paid.width)
    chosen = {
        "hidden": paid.width,
        "embedding": embedding,
        "heads": math.gcd(embedding, 4),
        "feed_forward": 2 * embedding,
        "tied": True,
        "sparse": False,
        "dropout": round(budget.within(0.125 * math.log(epochs / 2), 0, 0.35), 2),
        "weight_decay": 0.25 if given.get("optimizer", "adamw") == "adamw" else 0.0,
        "lr": float(f"{rate * (budget.FINE_TUNING_RATE if fine_tuning else 1):.2g}"),
        "batch": batch,
        "steps": max(1, round(epochs * epoch)),
        "validations": min(given.get("epochs", 5), 20),
        "valid_pairs": 1000
        if operations is None
        else round(budget.within(epochs * len(pairs) / 400, 100, 1000)),
    }
    return chosen | dict(given)
