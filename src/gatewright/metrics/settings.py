"""The options of the metrics."""

import re
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

from gatewright.errors import InputError
from gatewright.text.limits import check_range

if TYPE_CHECKING:
    from gatewright.devices import DeviceChoice

BLEU_TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")


@dataclass(frozen=True)
class ScoreSettings:
    """A tokenizer or a model that is left as None is the one that fits the references' language."""

    lowercase: bool = False
    language: str | None = None
    bleu_tokenizer: str | None = None
    bertscore_model: str | PathLike[str] | None = None
    layer: int | None = None
    idf: bool = False
    rescale: bool = False
    baseline: tuple[float, float, float] | None = None
    """Precision, recall and F1 of unrelated texts, to rescale by in place of the published ones."""
    bleurt_model: str | PathLike[str] | None = None
    device: "DeviceChoice" = None

    def __post_init__(self) -> None:
        if self.language is not None and not re.fullmatch(r"[a-zA-Z]{2}([-_]\w+)*", str(self.language)):
            raise InputError(f"language is {self.language!r}: give a two-letter code such as en, de or zh")
        if self.bleu_tokenizer not in (None, *BLEU_TOKENIZERS):
            raise InputError(
                f"BLEU has no tokenizer {self.bleu_tokenizer!r}: give one of {', '.join(BLEU_TOKENIZERS)}"
            )
        check_range("layer", self.layer, 0, 1000, optional=True)
        if self.baseline is not None:
            if not isinstance(self.baseline, tuple | list) or len(self.baseline) != 3:
                raise InputError(f"baseline is {self.baseline!r}: give precision, recall and F1")
            for value in self.baseline:
                check_range("baseline", value, -1.0, 0.9999)
