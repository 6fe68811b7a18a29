"""The settings of a translator."""

from dataclasses import dataclass, field
from typing import Any

from gatewright.models import limits
from gatewright.models.validated import setting
from gatewright.training.settings import Settings


def _with_default(name: str, default: object) -> Any:
    return field(default=default, metadata=Settings.__dataclass_fields__[name].metadata)


@dataclass(frozen=True, kw_only=True)
class TranslationSettings(Settings):
    """`layers` counts those within each block, and `batch` the pairs of an average step."""

    columns: str | tuple | None = setting(
        None, "A table's source and target, by name or number: en,de or 2,1.", group="Text"
    )
    header: bool | None = setting(None, "Whether a table's first row is a header.", group="Text")
    max_length: int = setting(
        250, "Drop pairs with more tokens on a side.", least=1, most=limits.MOST_PAIR_LENGTH, group="Text"
    )

    encoder_hidden: int | None = setting(
        None,
        "Units in each direction of the encoder. Else half of hidden.",
        least=1,
        most=limits.MOST_UNITS,
        group="Model",
    )
    encoder_blocks: int = setting(
        2, "Bidirectional blocks in the encoder.", least=1, most=limits.MOST_LAYERS, group="Model"
    )
    decoder_blocks: int = setting(
        2,
        "Recurrent blocks in the decoder, each followed by attention.",
        least=1,
        most=limits.MOST_LAYERS,
        group="Model",
    )
    heads: int | None = setting(None, "Heads in each attention.", least=1, most=2**10, group="Model")
    feed_forward: int | None = setting(
        None,
        "Units in the layer before the output, or 0 for none.",
        least=0,
        most=limits.MOST_FEED_FORWARD,
        group="Model",
    )

    locked_dropout: bool = _with_default("locked_dropout", False)
    label_smoothing: float = setting(
        0.1,
        "The share of each target that is spread over all tokens.",
        least=0,
        below=1,
        group="Regularisation",
    )

    warmup: float = _with_default("warmup", 0.05)
    cooldown: float = _with_default("cooldown", 0.9)

    valid_pairs: int | None = setting(
        None, "Validate on at most this many pairs, or 0 for all.", least=0, group="Validation"
    )
