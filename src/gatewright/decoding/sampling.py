"""Draw tokens by inverse CDF, from one uniform number for each sample and step."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gatewright.compiler.cpu.draw import draw
from gatewright.decoding.settings import GenerationSettings
from gatewright.decoding.stepper import Stepper, no_usable_token

UNIFORM_STEPS = 256
_GREEDY_BELOW = 1e-6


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
    draw_one = _drawer(settings)
    forbidden = banned[0] if len(banned) == 1 else np.array(banned, np.int64)
    alive = list(range(settings.samples))
    if len(alive) > 1:
        stepper.select(np.zeros(len(alive), np.int64))
    tokens = [first] * len(alive)
    for step in range(limit):
        round_, column = divmod(step, UNIFORM_STEPS)
        if column == 0:
            numbers = uniforms(seed, settings.samples, round_).T.tolist()
        logits = np.ascontiguousarray(stepper.step(np.array(tokens, np.int64)), np.float32)
        if len(banned):
            logits[:, forbidden] = -np.inf
        tokens = [draw_one(logits[row], numbers[column][sample]) for row, sample in enumerate(alive)]
        yield alive, tokens
        if stopped or end in tokens:
            rows = [r for r, token in enumerate(tokens) if token != end and alive[r] not in (stopped or ())]
            if not rows:
                return
            if len(rows) < len(alive):
                stepper.select(np.array(rows, np.int64))
                alive, tokens = [alive[row] for row in rows], [tokens[row] for row in rows]


def _drawer(settings: GenerationSettings) -> Callable[[np.ndarray, float], int]:
    greedy = settings.temperature < _GREEDY_BELOW or settings.top_k == 1 or settings.top_p == 0
    scale = 1.0 if greedy else 1 / settings.temperature
    top_k, top_p = settings.top_k, None if settings.top_p == 1 else settings.top_p

    def draw_one(logits: np.ndarray, uniform: float) -> int:
        if greedy or top_k or top_p:
            best = int(logits.argmax())  # NaN wins.
            if not -np.inf < logits[best] < np.inf:
                raise no_usable_token()
            if greedy:
                return best
            logits[~_kept(logits, scale, top_k, top_p)] = -np.inf
        if (token := draw(logits, scale, uniform)) < 0:
            raise no_usable_token()
        return token

    return draw_one


def _kept(logits: np.ndarray, scale: float, top_k: int | None, top_p: float | None) -> np.ndarray:
    """The k likeliest tokens, then the fewest of those that hold the share p. Ties go to the lower id."""
    falling = np.sort(logits)[::-1][:top_k]
    count = len(falling)
    if top_p is not None:
        sums = np.exp((falling - falling[0]) * np.float32(scale)).cumsum(dtype=np.float64)
        count = int(sums.searchsorted(top_p * sums[-1])) + 1
    keep = logits >= falling[count - 1]
    if excess := np.count_nonzero(keep) - count:
        keep[np.flatnonzero(logits == falling[count - 1])[-excess:]] = False
    return keep
