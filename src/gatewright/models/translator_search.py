"""Beam search with a translator's network, over many sentences at once."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gatewright.decoding import BeamSettings, Hypothesis, beam_search
from gatewright.models.translator_network import TranslatorNetwork
from gatewright.models.translator_stepper import TranslatorStepper
from gatewright.text import END

# A batch is large enough to repay the work in Python at each step, and small enough to bound the memory.
_MOST_ROWS, _MOST_TOKENS = 640, 8192


def padded(sentences: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    """The ids as (steps, batch), each sentence closed by the end token, and the lengths with that token."""
    lengths = np.array([len(ids) for ids in sentences])
    table = np.full((len(sentences), lengths.max() + 1), END, np.int64)
    table[np.arange(table.shape[1]) < lengths[:, None]] = np.concatenate(sentences)
    return torch.from_numpy(table.T.copy()), torch.from_numpy(lengths + 1)


@torch.no_grad()
def search(
    network: TranslatorNetwork, sources: Sequence[np.ndarray], settings: BeamSettings, banned: Sequence[int]
) -> list[list[Hypothesis]]:
    """The best translations of each source, in the order given."""
    found: list[list[Hypothesis]] = [[] for _ in sources]
    for batch in by_length([len(ids) for ids in sources], max(1, _MOST_ROWS // settings.width)):
        ids, lengths = padded([sources[index] for index in batch])
        stepper = TranslatorStepper(network, network.encode(ids, lengths))
        limits = list(map(network.architecture.output_limit, lengths.tolist()))
        results = beam_search(stepper, [END] * len(batch), limits, settings, END, banned, normalised=True)
        for index, hypotheses in zip(batch, results, strict=True):
            found[index] = hypotheses
    return found


def by_length(lengths: Sequence[int], most: int) -> Iterator[list[int]]:
    """The places of sentences of like length, at most `most` at a time."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) == most or (len(batch) + 1) * lengths[index] > _MOST_TOKENS):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
