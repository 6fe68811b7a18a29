"""Translation as a task for the training loop."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from gatewright import metrics
from gatewright.decoding import BeamSettings
from gatewright.devices import send
from gatewright.errors import GatewrightError
from gatewright.models.evaluation import perplexity
from gatewright.models.parts import look_up
from gatewright.models.translator import Translator
from gatewright.models.translator_search import by_length, padded
from gatewright.text import END, Tokenizer
from gatewright.training.pair_batches import EncodedPairs, PairBatches
from gatewright.training.team import ALONE, Team
from gatewright.training.translation_settings import TranslationSettings

_SHOWN, _VALIDATION_ROWS = 2, 128
_TIE_BREAK = 1e-3  # of the loss, which decides among equal BLEU scores, as at 0 or 100


@dataclass(frozen=True)
class PairCorpus:
    """Training and validation pairs as ids, with the validation targets as they were written."""

    tokenizers: tuple[Tokenizer, ...]
    train: EncodedPairs
    valid: EncodedPairs
    references: list[str]
    notes: tuple[str, ...]


class TranslationTask:
    """Teacher forcing with label smoothing. Validation is the BLEU of greedy translations."""

    def __init__(
        self, model: Translator, corpus: PairCorpus, settings: TranslationSettings, team: Team = ALONE
    ) -> None:
        assert settings.batch
        self.model, self.network, self.corpus, self.settings = model, model.network, corpus, settings
        self.team = team
        self.batches = PairBatches(corpus.train, settings.batch, settings.seed)
        self.steps_per_epoch = self.batches.steps_per_epoch
        self.carried: dict[str, Tensor] = {}
        count = min(settings.valid_pairs or len(corpus.valid), len(corpus.valid))
        places = np.arange(count) * len(corpus.valid) // count
        self.valid, self.references = corpus.valid.take(places), [corpus.references[at] for at in places]
        self._shown: list[str] = []

    @property
    def validation_steps(self) -> float:
        """Roughly how many steps a validation costs."""
        return 1.5 * self.valid.tokens * self.steps_per_epoch / self.corpus.train.tokens

    def loss(self, step: int) -> tuple[Tensor, Tensor, int]:
        places = self.batches[step]
        own = places[self.team.rank :: self.team.size]
        # A rank that a small batch leaves without a pair must take part. Its stand-in counts for nothing.
        features, targets = self.features(self.corpus.train.take(own if len(own) else places[:1]))
        losses = self.network.losses(features, targets)
        objective = losses.mean()
        if smoothing := self.settings.label_smoothing:
            # A uniform target's loss is the true one's, plus the lead of its logit over the mean logit.
            weight, bias = self.network.output_weight, self.network.bias
            chosen = torch.dot(features.flatten(), look_up(weight, targets).flatten())
            mean = torch.dot(features.mean(0), weight.sum(0)) / len(weight) + bias.mean()
            objective = objective + smoothing * (
                chosen / len(targets) + bias.gather(0, targets).mean() - mean
            )
        tokens = len(targets) if len(own) else 0
        share = tokens * self.team.size / int(self.corpus.train.lengths[1, places].sum())
        return objective * share, losses.detach().mean(), tokens

    def validate(self) -> tuple[float, dict[str, float]]:
        batches = by_length(self.valid.lengths.max(0).tolist(), _VALIDATION_ROWS)
        total = sum(
            float(self.network.losses(*self.features(self.valid.take(np.array(batch)))).cpu().double().sum())
            for batch in batches
        )
        loss = total / self.valid.tokens
        if not math.isfinite(perplexity(loss)):
            return math.inf, {"loss": loss}
        try:
            written = [found[0].text for found in self.model.search(self.valid.sources, BeamSettings(1))]
        except GatewrightError:  # an unbounded cell can overflow on its own output and still train
            written = [""] * len(self.valid)
        self._shown = written[:_SHOWN]
        lowercase = self.model.target_tokenizer.lowercase
        bleu = metrics.score(written, self.references, "bleu", lowercase=lowercase)["bleu"].score
        figures = {"loss": loss, "perplexity": perplexity(loss), "bleu": bleu, "tokens": self.valid.tokens}
        return _TIE_BREAK * loss - bleu, figures

    def sample(self) -> str | None:
        """The first translations of the last validation."""
        sources = map(self.model.source_tokenizer.decode, self.valid.sources)
        return "\n".join(f"{source}\n  {text}" for text, source in zip(self._shown, sources, strict=False))

    def features(self, pairs: EncodedPairs) -> tuple[Tensor, Tensor]:
        """The features and the target of every token that is no padding."""
        targets, lengths = padded(pairs.targets)
        inputs = F.pad(targets[:-1], (0, 0, 1, 0), value=END)
        features, _ = self.network.decode(inputs, self.network.encode(*padded(pairs.sources)), None, lengths)
        real = (torch.arange(len(targets))[:, None] < lengths).flatten().nonzero()[:, 0]
        real, targets = (send(ids, features.device) for ids in (real, targets.flatten()[real]))
        return features.flatten(0, 1).index_select(0, real), targets
