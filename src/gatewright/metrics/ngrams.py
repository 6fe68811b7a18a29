"""Counts the n-grams that candidates share with their references, for many lines at once."""

import numpy as np


def shared_ngrams(tokens: np.ndarray, lengths: np.ndarray, orders: int, pooled: bool) -> np.ndarray:
    """Clipped matches, [line, reference, order]. `pooled` references count as one, at each n-gram's most.

    `tokens` holds every text, one after another. `lengths` is [line, text], with the candidate first.
    """
    lines, texts = lengths.shape
    sizes = lengths.ravel()
    line_of_gram, base = np.arange(lines), int(tokens.max(initial=0)) + 1
    grams, sides = np.divmod(np.repeat(np.arange(len(sizes)), sizes), texts)
    starts, ends = np.arange(len(tokens)), np.repeat(sizes.cumsum(), sizes)
    matches = np.zeros((lines, 1 if pooled else texts - 1, orders), np.int64)
    for order in range(orders):
        # An n-gram is numbered by the one before it and its last token; the 0-gram is its line.
        keys, grams = np.unique(grams * base + tokens[starts + order], return_inverse=True)
        line_of_gram = line_of_gram[keys // base]
        counts = np.bincount(sides * len(keys) + grams, minlength=texts * len(keys)).reshape(texts, -1)
        clipped = np.minimum(counts[0], counts[1:].max(0, keepdims=True) if pooled else counts[1:])
        for reference, found in enumerate(clipped):
            matches[:, reference, order] = np.bincount(line_of_gram, found, lines)
        going = (starts + order + 1 < ends) & clipped.any(0)[grams]
        grams, sides, starts, ends = grams[going], sides[going], starts[going], ends[going]
    return matches
