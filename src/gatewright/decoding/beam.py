"""One beam search for language models and translators, batched over sources."""

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gatewright.compiler.cpu.top import top
from gatewright.decoding.settings import BeamSettings
from gatewright.decoding.stepper import Stepper, no_usable_token

_CACHED_LOGITS = 1 << 16


@dataclass(frozen=True)
class Hypothesis:
    """`tokens` leaves out the end token; the scores include it. A `cut` one met its limit first."""

    tokens: list[int]
    score: float
    log_probability: float
    cut: bool


def beam_search(
    stepper: Stepper,
    first: np.ndarray | Sequence[int],
    limits: int | np.ndarray | Sequence[int],
    settings: BeamSettings,
    end: int | None = None,
    banned: Sequence[int] = (),
    normalised: bool = False,
) -> list[list[Hypothesis]]:
    """The best continuations of each source, best first.

    The stepper starts with one row a source and is fed `first`. Its rows then stay grouped by source,
    equally many each. A source takes at most its limit of tokens, the end token included.
    `normalised` says that the stepper's logits are log-probabilities already.
    """
    tokens = np.array(first, np.int64)
    limits = np.broadcast_to(limits, len(tokens))
    results = _Results(len(tokens), settings)
    sources = np.flatnonzero(limits > 0)
    for source in np.flatnonzero(limits <= 0).tolist():
        results.add(source, 0.0, 0, 0, cut=True)
    rows, tokens = sources, tokens[sources]
    totals = np.zeros((len(sources), 1))  # Log-probabilities, [sources, beams]; -inf marks an empty beam.
    kept = np.arange(len(sources))  # Where each live beam stands in the trail's last entry.
    # Banned ids come in runs, and a slice is filled many times faster than a list of columns.
    runs = np.split(banned, np.flatnonzero(np.diff(banned) != 1) + 1) if len(banned) else []
    length = 0
    while len(sources):
        stepper.select(rows)
        logits = stepper.step(tokens)
        length += 1
        offsets = totals if normalised else totals - _log_sum_exp(logits).reshape(totals.shape)
        if normalised and np.isnan(logits[:, 0]).any():
            raise no_usable_token()
        ended = np.full(totals.shape, -np.inf)
        for run in runs:
            logits[:, run[0] : run[-1] + 1] = -np.inf
        if end is not None:
            ended = offsets + logits[:, end].reshape(totals.shape)
            logits[:, end] = -np.inf
        totals, places = top(logits, offsets, settings.width)
        rows_of, tokens_of = np.divmod(places, logits.shape[1])

        # An ending counts only if it would have had a place in the beam.
        bar = np.sort(np.hstack([totals, ended]), axis=1)[:, -settings.width, None]
        for place, beam in zip(*np.nonzero((ended >= bar) & (ended > -np.inf)), strict=True):
            node = kept[place * ended.shape[1] + beam]
            results.add(sources[place], ended[place, beam], length, node, cut=False)
        results.trail.append((kept[rows_of.ravel()], tokens_of.ravel()))
        at_limit = limits[sources] <= length
        for place in np.flatnonzero(at_limit).tolist():
            for beam in np.flatnonzero(totals[place, : settings.n_best] > -np.inf).tolist():
                results.add(sources[place], totals[place, beam], length, place * settings.width + beam, True)

        commit = settings.lookahead is not None and length % settings.lookahead == 0
        going = ~(at_limit | results.settled(sources, totals[:, 0], length, limits[sources], commit))
        beams = 1 if commit else int((totals[going] > -np.inf).sum(axis=1).max(initial=1))
        kept = (np.flatnonzero(going)[:, None] * settings.width + np.arange(beams)).ravel()
        rows, tokens = rows_of.ravel()[kept], tokens_of.ravel()[kept]
        sources, totals = sources[going], totals[going, :beams]
        if commit:
            results.forget(sources)
    return [results.best_of(source) for source in range(len(limits))]


def _log_sum_exp(logits: np.ndarray) -> np.ndarray:
    sums = np.empty(len(logits))
    stride = max(_CACHED_LOGITS // logits.shape[1], 1)
    for start in range(0, len(logits), stride):
        part = logits[start : start + stride]
        tops = part.max(axis=1)
        if not np.isfinite(tops).all():
            raise no_usable_token()
        weights = part - tops[:, None]
        sums[start : start + stride] = np.log(np.exp(weights, out=weights).sum(axis=1), dtype=float) + tops
    return sums


class _Results:
    """Each source's best finished candidates, and the trail from which their tokens are read back."""

    def __init__(self, sources: int, settings: BeamSettings) -> None:
        self.trail: list[tuple[np.ndarray, np.ndarray]] = []  # For each step, the beams' parents and tokens.
        self._settings = settings
        self._found: list[list[tuple[float, float, int, int, bool]]] = [[] for _ in range(sources)]
        self._counts = np.zeros(sources, np.int64)
        self._best, self._worst = np.full((2, sources), -np.inf)  # `worst` waits until the list is full.

    def add(self, source: int, total: float, length: int, node: int, cut: bool) -> None:
        found = self._found[source]
        score = float(total) / max(length, 1) ** self._settings.length_penalty
        entry = score, float(total), length if cut else length - 1, node, cut
        insort(found, entry, key=lambda each: -each[0])
        del found[self._settings.n_best :]
        self._counts[source] += 1
        self._best[source] = found[0][0]
        if len(found) == self._settings.n_best:
            self._worst[source] = found[-1][0]

    def forget(self, sources: np.ndarray) -> None:
        """Drop what lost to the candidate that lookahead has committed to."""
        for source in sources[self._counts[sources] > 0]:
            self._found[source].clear()
        self._counts[sources], self._best[sources], self._worst[sources] = 0, -np.inf, -np.inf

    def settled(
        self, sources: np.ndarray, leader: np.ndarray, length: int, limits: np.ndarray, commit: bool
    ) -> np.ndarray:
        """Whether no live beam can enter the list, or a beam's worth have ended and one of them leads."""
        penalty = self._settings.length_penalty
        hopeless = leader / limits.astype(float) ** penalty <= self._worst[sources]
        behind = leader / length**penalty <= self._best[sources]
        return hopeless | (behind & (commit | (self._counts[sources] >= self._settings.width)))

    def best_of(self, source: int) -> list[Hypothesis]:
        if not self._found[source]:
            raise no_usable_token()
        hypotheses = []
        for score, total, length, node, cut in self._found[source]:
            tokens = []
            for parents, chosen in reversed(self.trail[:length]):
                tokens.append(chosen.item(node))
                node = parents.item(node)
            hypotheses.append(Hypothesis(tokens[::-1], score, total, cut))
        return hypotheses
