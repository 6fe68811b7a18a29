"""BLEU and chrF, by sacrebleu."""

from itertools import zip_longest
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from gatewright.errors import GatewrightError
from gatewright.metrics.language import UNSPACED
from gatewright.metrics.pairs import Pair
from gatewright.metrics.result import Score
from gatewright.metrics.settings import ScoreSettings


def bleu(pairs: list[Pair], language: str, settings: ScoreSettings) -> Score:
    """Corpus BLEU from 0 to 100. A line's own score skips the n-gram orders that it is too short for."""
    fitting = "zh" if language == "zh" else "char" if language in UNSPACED else "13a"
    tokenizer = settings.bleu_tokenizer or fitting
    try:
        # Without `force`, sacrebleu logs advice about text that looks tokenised.
        whole = BLEU(lowercase=settings.lowercase, tokenize=tokenizer, force=True)
    except RuntimeError as error:
        raise GatewrightError(
            f'the tokenizer {tokenizer} needs MeCab: run pip install "sacrebleu[{tokenizer[:2]}]"'
        ) from error
    return _measure(
        pairs, whole, BLEU(lowercase=settings.lowercase, tokenize=tokenizer, effective_order=True)
    )


def chrf(pairs: list[Pair], language: str, settings: ScoreSettings) -> Score:
    """Corpus chrF2 from 0 to 100."""
    return _measure(pairs, CHRF(lowercase=settings.lowercase), CHRF(lowercase=settings.lowercase))


def _measure(pairs: list[Pair], whole: Any, single: Any) -> Score:
    # sacrebleu nests the other way: a stream for each reference, with None where a line has fewer.
    streams = list(zip_longest(*(pair.references for pair in pairs)))
    total = whole.corpus_score([pair.candidate for pair in pairs], streams).score
    lines = [single.sentence_score(pair.candidate, pair.references).score for pair in pairs]
    # exp(log(100)) comes out a hair over 100.
    return Score(min(total, 100.0), str(whole.get_signature()), [min(line, 100.0) for line in lines])
