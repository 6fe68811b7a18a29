"""The limits on a model's shape. Settings and saved models share them."""

MOST_WEIGHTS = 4_000_000_000
MOST_TENSORS = 20_000
MOST_UNITS = 2**15
MOST_LAYERS = 64
MOST_TOKENS = 10**6
MOST_EMBEDDING = 2**20
MOST_FEED_FORWARD = 2**17
MOST_PAIR_LENGTH = 2000
