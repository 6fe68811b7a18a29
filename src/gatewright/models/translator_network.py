"""The translator's network: recurrent blocks on both sides, and attention between them.

Every block adds its result to a stream as wide as the embedding. Attention follows a decoder's recurrent
layer and is no part of its step, so each layer takes a whole sentence in one call, whatever the cell.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gatewright.cells import CellSpec
from gatewright.devices import send
from gatewright.errors import InputError
from gatewright.layers import as_tuple, linear
from gatewright.models import limits
from gatewright.models.parts import State, TokenNetwork, look_up, recurrent_layers
from gatewright.models.validated import Validated, setting


@dataclass(frozen=True, kw_only=True)
class TranslatorArchitecture(Validated):
    """All that defines the network, apart from its cell. Saved models hold every field."""

    source_vocabulary: int = setting(least=1, most=limits.MOST_TOKENS)
    target_vocabulary: int = setting(least=1, most=limits.MOST_TOKENS)
    embedding: int = setting(least=1, most=limits.MOST_EMBEDDING)
    hidden: int = setting(least=1, most=limits.MOST_UNITS)
    encoder_hidden: int = setting(least=1, most=limits.MOST_UNITS)
    layers: int = setting(least=1, most=limits.MOST_LAYERS)
    encoder_blocks: int = setting(least=1, most=limits.MOST_LAYERS)
    decoder_blocks: int = setting(least=1, most=limits.MOST_LAYERS)
    heads: int = setting(least=1)
    feed_forward: int = setting(least=0, most=limits.MOST_FEED_FORWARD)
    tied: bool
    residual: bool
    dropout: float = setting(least=0, below=1)
    locked_dropout: bool
    weight_drop: float = setting(least=0, below=1)
    zoneout: float = setting(least=0, below=1)
    length_ratio: float = setting(above=0, most=limits.MOST_PAIR_LENGTH + 1)
    """Target tokens for each source token, in the training pairs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.embedding % self.heads:
            raise InputError(
                f"{self.heads} heads cannot share an embedding of {self.embedding}. Give --heads a divisor."
            )

    @property
    def vocabularies(self) -> tuple[int, ...]:
        return self.source_vocabulary, self.target_vocabulary

    def output_limit(self, source_tokens: int) -> int:
        """The most tokens that a translation may take."""
        return math.ceil(2 * self.length_ratio * source_tokens) + 10


class Memory(NamedTuple):
    """What the decoder needs of a batch of sources."""

    summary: Tensor  # (sources, embedding)
    mask: Tensor  # (sources, 1, 1, steps), 0 or -inf
    keys: tuple[Tensor, ...]  # (sources, heads, steps, width of a head), for each decoder block
    values: tuple[Tensor, ...]

    def select(self, sources: Tensor) -> "Memory":
        keys, values = (
            tuple(part.index_select(0, sources) for part in parts) for parts in (self.keys, self.values)
        )
        return Memory(self.summary[sources], self.mask[sources], keys, values)


class Dense(nn.Linear):
    """A linear layer on the compiled product."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class RecurrentBlock(nn.Module):
    """The norms give every cell's input and output the same scale, so one recipe suits them all."""

    def __init__(self, a: TranslatorArchitecture, cell: CellSpec, bidirectional: bool) -> None:
        super().__init__()
        self.before = nn.LayerNorm(a.embedding)
        hidden = a.encoder_hidden if bidirectional else a.hidden
        self.recurrent = recurrent_layers(a, cell, a.embedding, hidden, bidirectional=bidirectional)
        width = self.recurrent.output_size
        self.projection = nn.Identity() if width == a.embedding else Dense(width, a.embedding, False)
        self.after = nn.LayerNorm(a.embedding)

    def forward(self, x: Tensor, state: State | None, lengths: Tensor | None) -> tuple[Tensor, State]:
        y, last = self.recurrent(self.before(x), state, lengths)
        return self.after(self.projection(y)), as_tuple(last)


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """What queries of (steps, rows, width) find. Neighbouring rows, as in a beam, may share a source."""
    found = F.scaled_dot_product_attention(_by_head(queries, keys), keys, values, mask)
    return found.unflatten(2, (queries.shape[0], -1)).permute(2, 0, 3, 1, 4).reshape(queries.shape)


def _by_head(queries: Tensor, keys: Tensor) -> Tensor:
    parts = queries.unflatten(2, (keys.shape[1], -1)).unflatten(1, (keys.shape[0], -1))
    return parts.permute(1, 3, 0, 2, 4).flatten(2, 3)  # (sources, heads, steps * beams, width of a head)


class Attention(nn.Module):
    """Scaled dot products in several heads."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = Dense(width, width)
        self.key_value = Dense(width, 2 * width, False)
        self.output = Dense(width, width)

    def keys_and_values(self, encoded: Tensor) -> tuple[Tensor, ...]:
        return self.key_value(encoded).unflatten(2, (2, self.heads, -1)).permute(2, 1, 3, 0, 4).unbind()

    def queries(self, x: Tensor) -> Tensor:
        return self.query(self.norm(x))

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        return self.output(attend(self.queries(x), keys, values, mask))

    def weights(self, x: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """(sources, heads, target steps, source steps)."""
        return (_by_head(self.queries(x), keys) @ keys.mT / keys.shape[-1] ** 0.5 + mask).softmax(-1)


class TranslatorNetwork(TokenNetwork):
    """Predicts each next token of a translation."""

    architecture: TranslatorArchitecture

    def __init__(self, architecture: TranslatorArchitecture, cell: CellSpec) -> None:
        super().__init__()
        self.architecture = a = architecture
        width, inner = a.embedding, a.feed_forward

        def table(rows: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(rows, width) / width**0.5)

        self.source_embedding = table(a.source_vocabulary)
        self.encoder = nn.ModuleList(RecurrentBlock(a, cell, True) for _ in range(a.encoder_blocks))
        self.encoder_norm = nn.LayerNorm(width)
        self.summary = Dense(width, width, False)
        self.target_embedding = table(a.target_vocabulary)
        self.decoder = nn.ModuleList(RecurrentBlock(a, cell, False) for _ in range(a.decoder_blocks))
        self.attention = nn.ModuleList(Attention(width, a.heads) for _ in range(a.decoder_blocks))
        self.feed_forward = (
            nn.Sequential(nn.LayerNorm(width), Dense(width, inner), nn.ReLU(), Dense(inner, width))
            if inner
            else None
        )
        self.decoder_norm = nn.LayerNorm(width)
        self.output = None if a.tied else table(a.target_vocabulary)
        self.bias = nn.Parameter(torch.zeros(a.target_vocabulary))

    @property
    def output_weight(self) -> Tensor:
        return self.target_embedding if self.output is None else self.output

    def embed(self, table: Tensor, ids: Tensor) -> Tensor:
        return self._drop(look_up(table, ids) * table.shape[1] ** 0.5)

    def encode(self, source: Tensor, lengths: Tensor) -> Memory:
        """Each source ends with the end token, and `lengths` count it."""
        x = self.embed(self.source_embedding, source)
        for block in self.encoder:
            x = x + self._drop(block(x, None, lengths)[0])
        return self.remember(x, send(lengths, x.device))

    def remember(self, x: Tensor, lengths: Tensor) -> Memory:
        """The memory, from the stream after the encoder's last block."""
        x = self.encoder_norm(x)
        real = (torch.arange(x.shape[0], device=x.device)[:, None] < lengths).to(x.dtype)
        mean = (x * (real / lengths)[..., None]).sum(0)
        keys, values = zip(*(layer.keys_and_values(x) for layer in self.attention), strict=True)  # type: ignore[operator]
        return Memory(self.summary(mean), real.log().T[:, None, None].contiguous(), keys, values)

    def decode(
        self,
        tokens: Tensor,
        memory: Memory,
        state: tuple[State, ...] | None = None,
        lengths: Tensor | None = None,
        weights: list[Tensor] | None = None,
    ) -> tuple[Tensor, tuple[State, ...]]:
        """The features from which each next token is predicted, and each block's last state.

        Every source has equally many rows of `tokens`. Each block's attention is appended to `weights`.
        """
        x = self.start(tokens, memory)
        states = []
        for place, (block, attention) in enumerate(zip(self.decoder, self.attention, strict=True)):
            y, last = block(x, None if state is None else state[place], lengths)
            states.append(last)
            x = x + self._drop(y)
            if weights is not None:
                weights.append(attention.weights(x, memory.keys[place], memory.mask))  # type: ignore[operator]
            x = x + self._drop(attention(x, memory.keys[place], memory.values[place], memory.mask))
        return self.features(x), tuple(states)

    def start(self, tokens: Tensor, memory: Memory) -> Tensor:
        """The decoder's stream before its first block."""
        x = self.embed(self.target_embedding, tokens)
        return (x.unflatten(1, (memory.summary.shape[0], -1)) + memory.summary[:, None]).flatten(1, 2)

    def features(self, x: Tensor) -> Tensor:
        """From the stream after the last attention."""
        if self.feed_forward is not None:
            x = x + self._drop(self.feed_forward(x))
        return self.decoder_norm(x)
