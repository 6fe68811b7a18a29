"""Sentence pairs as ids, and their batches by length."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gatewright.training.randomness import Purpose, generator


@dataclass(frozen=True, eq=False)
class EncodedPairs:
    """The ids of each side, without end tokens."""

    sources: list[np.ndarray]
    targets: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def lengths(self) -> np.ndarray:
        """(2, pairs): the tokens of the source and of the target, each with its end token."""
        return np.array([list(map(len, side)) for side in (self.sources, self.targets)], np.int64) + 1

    @property
    def tokens(self) -> int:
        """Those that are predicted."""
        return int(self.lengths[1].sum())

    @property
    def length_ratio(self) -> float:
        return round(self.tokens / int(self.lengths[0].sum()), 3)

    def take(self, places: np.ndarray) -> "EncodedPairs":
        return EncodedPairs(
            [self.sources[place] for place in places], [self.targets[place] for place in places]
        )


class PairBatches:
    """Pairs of like length share a batch, and batches have about equally many target tokens.

    Each epoch deals the pairs of equal lengths afresh, and takes the batches in a new order.
    """

    def __init__(self, pairs: EncodedPairs, batch: int, seed: int = 0) -> None:
        self.pairs, self.seed = pairs, seed
        before = np.cumsum(ordered := np.sort(pairs.lengths[1])) - ordered
        numbers = before * -(-len(pairs) // batch) // pairs.tokens
        self._cuts = np.flatnonzero(np.diff(numbers)) + 1
        self.steps_per_epoch = len(self._cuts) + 1
        self._epoch: tuple[int, list[np.ndarray]] = (-1, [])

    def __getitem__(self, step: int) -> np.ndarray:
        """The places of this step's pairs."""
        epoch, place = divmod(step, self.steps_per_epoch)
        if self._epoch[0] != epoch:
            random = generator(self.seed, Purpose.ORDER, epoch)
            sources, targets = self.pairs.lengths
            # Sources rise and fall in turn, so a batch that spans two target lengths has little padding too.
            order = np.lexsort((random.random(len(targets)), sources * (-1) ** targets, targets))
            batches = np.split(order, self._cuts)
            self._epoch = epoch, [batches[number] for number in random.permutation(len(batches))]
        return self._epoch[1][place]
