"""Language modelling as a task for the training loop."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from gatewright.errors import GatewrightError
from gatewright.models.evaluation import perplexity, score_spans
from gatewright.models.language import LanguageModel
from gatewright.text import TokenIds
from gatewright.training.batches import Windows
from gatewright.training.sampled_softmax import SampledSoftmax
from gatewright.training.settings import LanguageSettings
from gatewright.training.team import ALONE, Team

_MOST_PIECES, _SHORTEST_PIECE, _RUN_UP = 32, 1024, 96
_ITEMS_SHOWN = 5


@dataclass(frozen=True)
class Corpus:
    """Training and validation text, as ids."""

    train: TokenIds
    valid: TokenIds


class LanguageTask:
    """Truncated backpropagation: the state passes from one step to the next, and the gradient does not."""

    def __init__(
        self, model: LanguageModel, corpus: Corpus, settings: LanguageSettings, team: Team = ALONE
    ) -> None:
        assert settings.batch and settings.unroll and settings.softmax_head
        self.model, self.network, self.corpus, self.settings = model, model.network, corpus, settings
        self.windows = Windows(
            corpus.train,
            settings.batch,
            settings.unroll,
            settings.shuffle,
            settings.seed,
            team.rank,
            team.size,
        )
        self.steps_per_epoch = self.windows.steps_per_epoch
        self.carried: dict[str, Tensor] = {}
        self.softmax = None
        if settings.softmax_samples:
            counts = torch.tensor(corpus.train.counts)
            self.softmax = SampledSoftmax(counts, settings.softmax_head, settings.softmax_samples)
        self.pieces = _validation_pieces(len(corpus.valid), settings.valid_tokens or len(corpus.valid))

    @property
    def validation_steps(self) -> float:
        """Roughly how many steps a validation costs."""
        return sum(map(len, self.pieces)) / (self.windows.batch * self.windows.unroll)

    def loss(self, step: int) -> tuple[Tensor, Tensor, int]:
        inputs, targets, follows = self.windows[step]
        state = tuple(self.carried[str(place)] for place in range(len(self.carried))) if follows else None
        features, state = self.network(inputs, state)
        self.carried = {str(place): part.detach() for place, part in enumerate(state)}
        features, targets = features.flatten(0, 1), targets.flatten()
        if self.softmax is None:
            losses = reported = self.network.losses(features, targets)
        else:
            losses, reported = self.softmax.losses(
                features, self.network.output_weight, self.network.bias, targets
            )
        share = inputs.shape[1] * self.windows.ranks / self.windows.batch
        objective = losses.mean() * (share * (len(inputs) if self.settings.sum_steps else 1))
        return objective, reported.detach().mean(), len(targets)

    def validate(self) -> tuple[float, dict[str, float]]:
        """The pieces run side by side, each after an unscored run-up in place of all the text before it."""
        spans = [range(max(0, piece.start - _RUN_UP), piece.stop) for piece in self.pieces]
        total = 0.0
        for run in score_spans(self.network, self.corpus.valid, spans):
            total += float(run.losses[max(0, self.pieces[run.span].start - run.start) :].double().sum())
        tokens = sum(map(len, self.pieces))
        loss = total / tokens
        score = loss if math.isfinite(perplexity(loss)) else math.inf
        return score, {"loss": loss, "perplexity": perplexity(loss), "tokens": tokens}

    def sample(self) -> str | None:
        settings, items = self.settings, self.network.architecture.lines
        if not settings.sample_length:
            return None
        options = {"length": settings.sample_length, "temperature": 0.8, "seed": settings.seed}
        try:
            texts = self.model.generate(
                settings.sample_prompt, samples=_ITEMS_SHOWN if items else 1, **options
            )
        except GatewrightError as error:  # an unbounded cell can overflow on its own output and still train
            return f"No sample: {error}"
        return "\n".join(texts)


def _validation_pieces(tokens: int, wanted: int) -> list[range]:
    """Evenly spread stretches of about `wanted` tokens in all. If that is the whole text, they tile it."""
    wanted = min(wanted, tokens)
    count = min(_MOST_PIECES, max(1, wanted // _SHORTEST_PIECE))
    cuts = [tokens * place // count for place in range(count + 1)]
    return [range(start, start + (stop - start) * wanted // tokens) for start, stop in pairwise(cuts)]
