"""Draw tokens by inverse CDF, from one uniform number for each sample and step."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gatewright.decoding.settings import GenerationSettings
from gatewright.decoding.stepper import Stepper, no_usable_token

UNIFORM_STEPS = 256
_GREEDY_BELOW = 1e-6
_BLOCK = 128
_BLOCKED_ABOVE = 1024


def uniforms(seed: int, samples: int, round_: int) -> np.ndarray:
    """[samples, UNIFORM_STEPS] numbers in [0, 1). A sample's do not depend on how many others there are."""
    return np.random.default_rng([seed, round_]).random((samples, UNIFORM_STEPS))


def sample_tokens(
    stepper: Stepper,
    first: int,
    limit: int,
    settings: GenerationSettings,
    end: int | None = None,
    banned: Sequence[int] = (),
    stopped: set[int] | None = None,
) -> Iterator[tuple[list[int], list[int]]]:
    """Feed `first` to a stepper of one row, and yield at each step the live samples and their tokens.

    A sample leaves the batch after `limit` tokens or `end`, or once the caller adds its number to `stopped`.
    """
    seed = int(np.random.default_rng().integers(2**63)) if settings.seed is None else settings.seed
    draw = _drawer(settings)
    forbidden = banned[0] if len(banned) == 1 else np.array(banned, np.int64)
    alive = list(range(settings.samples))
    if len(alive) > 1:
        stepper.select(np.zeros(len(alive), np.int64))
    tokens = [first] * len(alive)
    for step in range(limit):
        round_, column = divmod(step, UNIFORM_STEPS)
        if column == 0:
            numbers = uniforms(seed, settings.samples, round_)
        logits = stepper.step(np.array(tokens, np.int64))
        if len(banned):
            logits[:, forbidden] = -np.inf
        tokens = draw(logits, numbers[:, column] if len(alive) == len(numbers) else numbers[alive, column])
        yield alive, tokens
        if stopped or end in tokens:
            rows = [r for r, token in enumerate(tokens) if token != end and alive[r] not in (stopped or ())]
            if not rows:
                return
            if len(rows) < len(alive):
                stepper.select(np.array(rows, np.int64))
                alive, tokens = [alive[row] for row in rows], [tokens[row] for row in rows]


def _drawer(settings: GenerationSettings) -> Callable[[np.ndarray, np.ndarray], list[int]]:
    greedy = settings.temperature < _GREEDY_BELOW or settings.top_k == 1 or settings.top_p == 0
    scale = np.float32(1 if greedy else 1 / settings.temperature)
    scaled = scale != 1
    top_k, top_p = settings.top_k, None if settings.top_p == 1 else settings.top_p

    def draw_one(logits: np.ndarray, uniform: float) -> int:
        best = logits.argmax()  # Quicker than max, and NaN wins both.
        if not -np.inf < (top := logits[best]) < np.inf:
            raise no_usable_token()
        if greedy:
            return int(best)
        weights = _weights(logits, top, scale if scaled else None)
        if top_k or top_p:
            _truncate(weights[None], top_k, top_p)
        return _invert(weights, uniform)

    def draw(logits: np.ndarray, numbers: np.ndarray) -> list[int]:
        if len(logits) == 1:
            return [draw_one(logits[0], numbers.item())]
        if logits.shape[1] > _BLOCKED_ABOVE or greedy:
            return list(map(draw_one, logits, numbers.tolist()))
        tops = logits.max(axis=1, keepdims=True)
        if not np.isfinite(tops).all():
            raise no_usable_token()
        weights = _weights(logits, tops, scale if scaled else None)
        if top_k or top_p:
            _truncate(weights, top_k, top_p)
        sums = weights.cumsum(axis=1, dtype=np.float64)
        return (sums > numbers[:, None] * sums[:, -1:]).argmax(axis=1).tolist()

    return draw


def _weights(logits: np.ndarray, top: np.ndarray, scale: np.float32 | None) -> np.ndarray:
    """Probabilities up to a factor, in place of the logits."""
    logits -= top
    if scale is not None:
        logits *= scale
    return np.exp(logits, out=logits)


def _truncate(weights: np.ndarray, top_k: int | None, top_p: float | None) -> None:
    """Keep the k heaviest tokens, then the fewest of those that hold the share p. Ties go to the lower id."""
    falling = np.sort(weights, axis=1)[:, ::-1][:, :top_k]
    kept = np.full(len(weights), falling.shape[1])
    if top_p is not None:
        sums = falling.cumsum(axis=1, dtype=np.float64)
        kept = (sums >= top_p * sums[:, -1:]).argmax(axis=1) + 1
    least = falling[np.arange(len(weights)), kept - 1][:, None]
    keep = weights >= least
    if np.count_nonzero(keep) > kept.sum():
        tied = weights == least
        excess = keep.sum(axis=1) - kept
        keep &= ~tied | (tied.cumsum(axis=1) <= (tied.sum(axis=1) - excess)[:, None])
    weights *= keep


def _invert(weights: np.ndarray, uniform: float) -> int:
    """The first token at which the running sum passes `uniform` times the total."""
    start = 0
    if len(weights) > _BLOCKED_ABOVE:  # A running sum is serial and slow: find the block first.
        blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
        sums = np.add.accumulate(blocks, dtype=np.float64)
        target = uniform * sums.item(-1)
        block = int(sums.searchsorted(target, "right"))
        below = sums.item(block - 1) if block else 0.0
        uniform = min((target - below) / (sums.item(block) - below), 1 - 2**-53)
        start = block * _BLOCK
        weights = weights[start : start + _BLOCK]
    sums = np.add.accumulate(weights, dtype=np.float64)
    return start + int(sums.searchsorted(uniform * sums.item(-1), "right"))
