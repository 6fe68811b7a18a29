"""Exact losses of whole texts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from gatewright.models.network import LanguageNetwork
from gatewright.text import TokenIds

_CHUNK_TOKENS = 8192
_CHUNK_LOGITS = 2**22  # larger blocks come fresh from the system each time, which is slow


@dataclass(frozen=True)
class Scored:
    """Consecutive tokens of one span, from position `start` of the text. Only `features` is off the CPU."""

    span: int
    start: int
    targets: Tensor
    features: Tensor
    losses: Tensor


def independent_spans(network: LanguageNetwork, ids: TokenIds, most: int) -> list[range]:
    """Cut a text only where the model forgets all anyway: at items' starts, and in running text nowhere."""
    if not network.architecture.lines or most == 1:
        return [range(len(ids))]
    starts = ids.line_starts()
    cuts = np.unique(starts[np.searchsorted(starts, np.linspace(0, len(ids), most + 1))])
    return [range(start, stop) for start, stop in pairwise(cuts.tolist())]


def score_spans(network: LanguageNetwork, ids: TokenIds, spans: Sequence[range]) -> Iterator[Scored]:
    """Score each position of each span, side by side. A span's tokens come in order.

    A span starts from the initial state and the token before it: at position 0, the start token.
    """
    chunk = max(1, min(_CHUNK_TOKENS, _CHUNK_LOGITS // network.architecture.vocabulary))
    # Longest first, so that the rows that have ended are always the last.
    rows = sorted(range(len(spans)), key=lambda row: -len(spans[row]))
    done, state = 0, None
    while rows := [row for row in rows if len(spans[row]) > done]:
        steps = min(max(1, chunk // len(rows)), len(spans[rows[0]]) - done)
        starts = [spans[row].start + done for row in rows]
        window = torch.from_numpy(ids.windows(np.array(starts) - 1, steps + 1))
        lengths = [min(steps, len(spans[row]) - done) for row in rows]
        inside = torch.arange(steps) < torch.tensor(lengths)[:, None]
        with torch.no_grad():
            state = None if state is None else tuple(part[:, : len(rows)] for part in state)
            features, state = network(window[:, :-1].T, state)
            features, targets = features.transpose(0, 1)[inside], window[:, 1:][inside]
            losses = network.losses(features, targets).cpu()
        pieces = (tensor.split(lengths) for tensor in (targets, features, losses))
        for row, start, *tensors in zip(rows, starts, *pieces, strict=True):
            yield Scored(row, start, *tensors)
        done += steps


def perplexity(loss: float) -> float:
    """The exponential of a mean loss, which may be too large for a float."""
    return math.inf if loss > 700 else math.exp(loss)
