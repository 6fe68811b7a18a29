"""The continuous cache of Grave, Joulin & Usunier 2017 (arXiv 1612.04426)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gatewright.devices import send
from gatewright.layers import linear
from gatewright.models.validated import Validated, setting

_BLOCK = 512


@dataclass(frozen=True, kw_only=True)
class CacheSettings(Validated):
    """How many past tokens the cache holds, its share of the mixture, and the scale of its similarities."""

    cache: int = setting(least=1, most=100_000)
    cache_weight: float = setting(above=0, below=1)
    cache_scale: float = setting(least=0)


class NeuralCache:
    """Favours the tokens that followed similar features earlier in one text."""

    def __init__(self, settings: CacheSettings) -> None:
        self.settings = settings
        self.keys, self.tokens = torch.empty(0), torch.empty(0, dtype=torch.int64)

    def mix(self, features: Tensor, targets: Tensor, losses: Tensor) -> Tensor:
        """The losses of the text's next tokens under the mixture of the model and the cache."""
        blocks = zip(*(tensor.split(_BLOCK) for tensor in (features, targets, losses)), strict=True)
        return torch.cat([self._mix_block(*block) for block in blocks]).cpu()

    def _mix_block(self, features: Tensor, targets: Tensor, losses: Tensor) -> Tensor:
        size, weight = self.settings.cache, self.settings.cache_weight
        device = features.device
        targets, losses = send(targets, device), send(losses, device)
        keys = torch.cat([self.keys.to(device), features])
        tokens = torch.cat([self.tokens.to(device), targets])
        places = torch.arange(len(tokens), device=device)
        age = places[len(self.tokens) :, None] - places
        hidden = (age < 1) | (age > size)
        attention = (linear(features, keys) * self.settings.cache_scale).masked_fill_(hidden, -math.inf)
        cached = (attention.softmax(-1) * (tokens == targets[:, None])).sum(-1)
        mixed = -torch.logaddexp(math.log1p(-weight) - losses, math.log(weight) + cached.log())
        self.keys, self.tokens = keys[-size:], tokens[-size:]
        return torch.where(hidden.all(-1), losses, mixed)  # the first token of a text has an empty cache
