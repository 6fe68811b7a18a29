"""A softmax for training that scores the commonest tokens and a sample of the rest."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from gatewright.devices import send
from gatewright.layers import linear_cross_entropy
from gatewright.models.parts import look_up

_FLATTEN = 0.75  # rare tokens are drawn more often than they occur


class SampledSoftmax:
    """Each token is a candidate with a known chance, and the log of that chance is taken off its logit.

    With that correction the best model under this loss is the best one under the exact softmax.
    """

    def __init__(self, counts: Tensor, head: int, samples: int) -> None:
        """The `head` commonest tokens are always candidates, beside about `samples` of the others."""
        common = counts.argsort(descending=True, stable=True)[:head]
        weights = (counts.double() + 1).pow(_FLATTEN).index_fill(0, common, 0)
        shares = weights / weights.sum().clamp(min=1)
        self.chance = (samples * shares).clamp(max=1).index_fill(0, common, 1).float()
        self.log_chance = self.chance.log()
        spread = float((self.chance * (1 - self.chance)).sum().sqrt())
        self._usual = math.ceil((float(self.chance.sum()) + 2 * spread) / 16) * 16

    def losses(
        self, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For each target: the loss to minimise, and an estimate of the exact one.

        `targets` are on the CPU and the candidates are drawn there, so no GPU is asked how many there are.
        """
        drawn = torch.rand_like(self.chance) < self.chance
        candidates = drawn.nonzero()[:, 0]
        among = drawn[targets]
        missed = (~among).nonzero()[:, 0]
        # The loss is compiled for each number of candidates, so blanks bring it to one of a few.
        blanks = max(spare := self._usual - len(candidates), spare % 128)
        rows = torch.cat([candidates, candidates[:1].expand(blanks), targets[missed]])
        sizes = [len(candidates) + blanks, len(missed)]
        # A target that was not drawn must join its own softmax only: as a candidate for all, it would be
        # pushed down in just the contexts where it is likely. It is scored as candidate 0, then put right.
        places = (drawn.cumsum(0) - 1)[targets] * among
        rows, missed, places, row_chance, target_chance = (
            send(tensor, features.device)
            for tensor in (rows, missed, places, self.log_chance[rows], self.log_chance[targets])
        )
        shared, own = look_up(weight, rows).split(sizes)
        shared_bias, own_bias = (bias.index_select(0, rows) - row_chance).split(sizes)
        shared_bias = F.pad(shared_bias[: len(candidates)], (0, blanks), value=-math.inf)
        losses = linear_cross_entropy(features, shared, shared_bias, places)
        lead = (features.index_select(0, missed) * (shared[0] - own)).sum(-1) + shared_bias[0] - own_bias
        losses = losses.index_copy(0, missed, F.softplus(losses[missed] + lead))
        # The estimate counts the target once, at its true logit, and the other candidates by their chances.
        others = losses.detach() + torch.log(-torch.expm1(-losses.detach().clamp(min=0)))
        return losses, F.softplus(others - target_chance)
