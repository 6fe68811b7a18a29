"""Random numbers that depend on the seed, the step and the rank, and on nothing that ran before."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Purpose(IntEnum):
    """Each use has numbers of its own. The values are part of what makes a recorded run repeat."""

    WEIGHTS = 0
    MASKS = 1
    ORDER = 2


def generator(seed: int, purpose: Purpose, *place: int) -> np.random.Generator:
    """A generator for one purpose at one place, such as an epoch, or a step and a rank."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *place)))


@contextmanager
def seeded(seed: int, purpose: Purpose, *place: int) -> Iterator[None]:
    """Seed torch's global generator for the block, and hand it back as it was found."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(generator(seed, purpose, *place).integers(2**32)))
        yield
