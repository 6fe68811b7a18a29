"""BLEU and chrF. sacrebleu gives the tokenizers, the formulas and the signatures; NumPy does the counting."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from gatewright.errors import GatewrightError
from gatewright.metrics.language import UNSPACED
from gatewright.metrics.ngrams import shared_ngrams
from gatewright.metrics.pairs import Pair
from gatewright.metrics.result import Score
from gatewright.metrics.settings import ScoreSettings
from gatewright.text.corpus import code_points

_BATCH_CHARACTERS = 1 << 16  # Few enough to be sorted in cache.


class _Overlap(ABC):
    whole: BLEU | CHRF
    single: BLEU | CHRF

    @abstractmethod
    def _statistics(self, texts: list[str], lines: int) -> list[list[int]]:
        """sacrebleu's statistics of each line. `texts` has a candidate, then its references, line by line."""

    def __call__(self, pairs: list[Pair]) -> Score:
        rows = [row for batch in _batches(pairs) for row in self._statistics(*batch)]
        references = {len(pair.references) for pair in pairs}
        self.whole.num_refs = references.pop() if len(references) == 1 else -1
        total = _score(self.whole, list(map(sum, zip(*rows, strict=True))))
        return Score(total, str(self.whole.get_signature()), [_score(self.single, row) for row in rows])


class Bleu(_Overlap):
    """Corpus BLEU from 0 to 100. A line's own score skips the n-gram orders that it is too short for."""

    whole: BLEU

    def __init__(self, language: str, settings: ScoreSettings) -> None:
        fitting = "zh" if language == "zh" else "char" if language in UNSPACED else "13a"
        tokenizer = settings.bleu_tokenizer or fitting
        try:
            self.whole = BLEU(settings.lowercase, tokenize=tokenizer)
        except RuntimeError as error:
            raise GatewrightError(
                f'the tokenizer {tokenizer} needs MeCab: run pip install "sacrebleu[{tokenizer[:2]}]"'
            ) from error
        self.single = BLEU(tokenize="none", effective_order=True)

    def _words(self, text: str) -> list[str]:
        text = text.lower() if self.whole.lowercase else text
        # 13a never looks across a space, so word by word its cache does nearly all the work.
        parts = text.split(" ") if self.whole.tokenizer_signature == "13a" else [text]
        return " ".join(map(self.whole.tokenizer, parts)).split()

    def _statistics(self, texts: list[str], lines: int) -> list[list[int]]:
        words = list(map(self._words, texts))
        numbers = defaultdict[str, int](count().__next__)
        tokens = np.fromiter(map(numbers.__getitem__, chain.from_iterable(words)), np.int64)
        lengths = np.reshape(list(map(len, words)), (lines, -1))
        own, theirs, orders = lengths[:, :1], lengths[:, 1:], self.whole.max_ngram_order
        # The reference that is closest in length counts, and of two as close the shorter.
        closest = np.take_along_axis(theirs, (2 * abs(theirs - own) + (theirs > own)).argmin(1)[:, None], 1)
        matches = shared_ngrams(tokens, lengths, orders, pooled=True)[:, 0]
        return np.hstack([own, closest, matches, (own - np.arange(orders)).clip(0)]).tolist()


class Chrf(_Overlap):
    """Corpus chrF2 from 0 to 100."""

    whole: CHRF

    def __init__(self, language: str, settings: ScoreSettings) -> None:
        self.whole = self.single = CHRF(lowercase=settings.lowercase)

    def _statistics(self, texts: list[str], lines: int) -> list[list[int]]:
        texts = ["".join(self.whole._preprocess_segment(text).split()) for text in texts]
        lengths, orders = np.reshape(list(map(len, texts)), (lines, -1)), self.whole.char_order
        matches = shared_ngrams(code_points("".join(texts)), lengths, orders, pooled=False)
        totals = (lengths[..., None] - np.arange(orders)).clip(0)
        own, theirs = totals[:, :1] * (totals[:, 1:] > 0), totals[:, 1:]
        rows = np.stack([own, theirs, matches], -1).reshape(lines, -1, 3 * orders).tolist()
        return [max(row, key=lambda one: _score(self.whole, one)) if row[1:] else row[0] for row in rows]


def _score(metric: BLEU | CHRF, statistics: list[int]) -> float:
    # exp(log(100)) comes out a hair over 100.
    return min(metric._compute_score_from_stats(statistics).score, 100.0)


def _batches(pairs: list[Pair]) -> Iterator[tuple[list[str], int]]:
    """The texts of some lines, and how many lines. A reference said twice changes no score, so it can pad."""
    start = size = 0
    for stop, pair in enumerate(pairs, 1):
        size += len(pair.candidate) + sum(map(len, pair.references))
        if size >= _BATCH_CHARACTERS or stop == len(pairs):
            batch = pairs[start:stop]
            most = max(len(each.references) for each in batch)
            rows = ((each.candidate, *(each.references * most)[:most]) for each in batch)
            yield list(chain.from_iterable(rows)), len(batch)
            start, size = stop, 0
