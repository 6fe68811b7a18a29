"""BLEU and chrF, by sacrebleu."""

from itertools import zip_longest

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from gatewright.errors import GatewrightError
from gatewright.metrics.language import UNSPACED
from gatewright.metrics.pairs import Pair
from gatewright.metrics.result import Score
from gatewright.metrics.settings import ScoreSettings


class _Overlap:
    whole: Metric
    single: Metric

    def __call__(self, pairs: list[Pair]) -> Score:
        # sacrebleu nests the other way: a stream for each reference, with None where a line has fewer.
        streams = list(zip_longest(*(pair.references for pair in pairs)))
        total = self.whole.corpus_score([pair.candidate for pair in pairs], streams).score
        signature = str(self.whole.get_signature())
        lines = [self.single.sentence_score(pair.candidate, pair.references).score for pair in pairs]
        # exp(log(100)) comes out a hair over 100.
        return Score(min(total, 100.0), signature, [min(line, 100.0) for line in lines])


class Bleu(_Overlap):
    """Corpus BLEU from 0 to 100. A line's own score skips the n-gram orders that it is too short for."""

    def __init__(self, language: str, settings: ScoreSettings) -> None:
        fitting = "zh" if language == "zh" else "char" if language in UNSPACED else "13a"
        tokenizer = settings.bleu_tokenizer or fitting
        try:
            # Without `force`, sacrebleu logs advice about text that looks tokenised.
            self.whole = BLEU(settings.lowercase, force=True, tokenize=tokenizer)
        except RuntimeError as error:
            raise GatewrightError(
                f'the tokenizer {tokenizer} needs MeCab: run pip install "sacrebleu[{tokenizer[:2]}]"'
            ) from error
        self.single = BLEU(settings.lowercase, tokenize=tokenizer, effective_order=True)


class Chrf(_Overlap):
    """Corpus chrF2 from 0 to 100."""

    def __init__(self, language: str, settings: ScoreSettings) -> None:
        self.whole = self.single = CHRF(lowercase=settings.lowercase)
