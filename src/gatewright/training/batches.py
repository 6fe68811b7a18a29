"""Cuts one stream of ids into batches for truncated backpropagation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gatewright.text import TokenIds
from gatewright.training.randomness import Purpose, generator

_STRETCH = 256  # steps that the rows read on before they jump, so that part of an epoch sees all of a corpus


def steps_per_epoch(tokens: int, batch: int, unroll: int) -> int:
    """Whole windows in a stream of `tokens`, where each input needs the token after it as its target."""
    return (tokens // batch - 1) // unroll


@dataclass(frozen=True)
class Windows:
    """The stream is cut into `batch` equal rows, and each step takes the next `unroll` tokens of each.

    With `shuffle`, each epoch turns the stream by a random offset, as a ring, and visits long rows in
    stretches of random order.
    """

    ids: TokenIds
    batch: int
    unroll: int
    shuffle: bool
    seed: int
    rank: int = 0
    ranks: int = 1

    @property
    def steps_per_epoch(self) -> int:
        return steps_per_epoch(len(self.ids), self.batch, self.unroll)

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor, bool]:
        """This rank's inputs and targets, (unroll, rows), and whether they go on from the step before."""
        epoch, window = divmod(step, self.steps_per_epoch)
        offset, follows = 0, window > 0
        if self.shuffle:
            random = generator(self.seed, Purpose.ORDER, epoch)
            offset = int(random.integers(len(self.ids)))
            whole = self.steps_per_epoch // _STRETCH
            stretch, within = divmod(window, _STRETCH)
            window = int(np.append(random.permutation(whole), whole)[stretch]) * _STRETCH + within
            follows = within > 0
        starts = np.arange(self.rank, self.batch, self.ranks) * (len(self.ids) // self.batch)
        rows = self.ids.windows(offset + window * self.unroll + starts, self.unroll + 1)
        ids = torch.from_numpy(rows.T.copy())
        return ids[:-1], ids[1:], follows
