"""Random numbers that depend on the seed, the step and the rank, and on nothing that ran before."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

from gatewright.devices import CPU


class Purpose(IntEnum):
    """Each use has numbers of its own. The values are part of what makes a recorded run repeat."""

    WEIGHTS = 0
    MASKS = 1
    ORDER = 2


def generator(seed: int, purpose: Purpose, *place: int) -> np.random.Generator:
    """A generator for one purpose at one place, such as an epoch, or a step and a rank."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *place)))


@contextmanager
def seeded(seed: int, purpose: Purpose, *place: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's global generators, the CPU's and the device's, and hand them back as they were found."""
    number = int(generator(seed, purpose, *place).integers(2**32))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(number)
        if device.type == "cpu":
            yield
            return
        with torch.random.fork_rng([device], device_type=device.type):
            state = torch.Generator(device).manual_seed(number).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
            yield
