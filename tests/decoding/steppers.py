"""Small models whose every probability can be worked out apart from the code under test."""

import numpy as np


class Scripted:
    """Logits are any function of a row's whole history."""

    def __init__(self, logits_of, histories=((),)):
        self.logits_of = logits_of
        self.histories = list(histories)
        self.batch_sizes = []

    def step(self, tokens):
        assert tokens.dtype == np.int64
        self.histories = [(*old, new) for old, new in zip(self.histories, tokens.tolist(), strict=True)]
        self.batch_sizes.append(len(tokens))
        return np.array([self.logits_of(history) for history in self.histories], np.float32)

    def select(self, rows):
        self.histories = [self.histories[row] for row in rows]


def random_logits(vocabulary, seed=0):
    return lambda history: (
        2 * np.random.default_rng([seed, len(history), *history]).standard_normal(vocabulary)
    )
