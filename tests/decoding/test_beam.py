from itertools import product

import numpy as np
import pytest
from decoding.steppers import Scripted, random_logits
from hypothesis import given, settings
from hypothesis import strategies as st

from gatewright.decoding import BeamSettings, beam_search
from gatewright.errors import GatewrightError

END = 0
seeds = st.integers(0, 1000)


def log_probability(logits_of, history, tokens):
    total = 0.0
    for token in tokens:
        logits = logits_of(history)
        total += logits[token] - np.logaddexp.reduce(logits)
        history = (*history, token)
    return total


@settings(max_examples=20)
@given(seeds, st.sampled_from([0.0, 0.6, 1.0, 2.0]), st.integers(1, 12))
def test_a_wide_beam_equals_brute_force(seed, penalty, n_best):
    logits_of = random_logits(3, seed)
    ended = [(*body, END) for length in range(4) for body in product([1, 2], repeat=length)]
    scores = {
        tokens: log_probability(logits_of, (END,), tokens) / len(tokens) ** penalty
        for tokens in [*ended, *product([1, 2], repeat=4)]
    }
    expected = sorted(scores, key=scores.get, reverse=True)[:n_best]
    (found,) = beam_search(Scripted(logits_of), [END], 4, BeamSettings(40, n_best, penalty), END)
    assert [tuple(h.tokens + [END] * (not h.cut)) for h in found] == expected
    assert [h.score for h in found] == pytest.approx([scores[tokens] for tokens in expected], abs=1e-5)


@settings(max_examples=30)
@given(seeds)
def test_a_beam_of_one_is_greedy(seed):
    logits_of, history = random_logits(5, seed), (1,)
    while len(history) <= 8 and history[-1] != END:
        history = (*history, int(logits_of(history).argmax()))
    ((found,),) = beam_search(Scripted(logits_of), [1], 8, BeamSettings(1), END)
    assert (found.tokens, found.cut) == ([token for token in history[1:] if token != END], history[-1] != END)


@settings(max_examples=25)
@given(
    seeds, st.lists(st.integers(0, 9), min_size=1, max_size=4), st.integers(2, 7), st.sampled_from([None, 3])
)
def test_a_source_gets_the_same_result_alone_and_in_a_batch(seed, limits, width, lookahead):
    logits_of, search = random_logits(6, seed), BeamSettings(width, 2, lookahead=lookahead)
    sources = [(number,) for number in range(len(limits))]
    together = beam_search(Scripted(logits_of, sources), [END] * len(limits), limits, search, END, [1])
    for source, limit, found in zip(sources, limits, together, strict=True):
        assert [found] == beam_search(Scripted(logits_of, [source]), [END], limit, search, END, [1])
        assert len({(*h.tokens, h.cut) for h in found}) == len(found)
        for h in found:
            tokens = h.tokens + [END] * (not h.cut)
            assert len(tokens) <= limit and 1 not in tokens
            assert h.log_probability == pytest.approx(
                log_probability(logits_of, (*source, END), tokens), abs=1e-4
            )


def test_a_result_is_cut_at_its_own_limit_and_finished_sources_leave():
    stepper = Scripted(lambda _: [-50, 1, 0], [(), ()])
    found = beam_search(stepper, [END, END], [2, 300], BeamSettings(2), END)
    assert [(best.tokens, best.cut) for (best,) in found] == [([1] * 2, True), ([1] * 300, True)]
    assert stepper.batch_sizes[:4] == [2, 4, 2, 2]


@settings(max_examples=10)
@given(seeds)
def test_lookahead_commits_to_the_best_of_each_stretch(seed):
    logits_of, history = random_logits(3, seed), (END,)
    for length in 3, 3, 2:
        history += max(product(range(3), repeat=length), key=lambda t: log_probability(logits_of, history, t))
    ((found,),) = beam_search(Scripted(logits_of), [END], 8, BeamSettings(9, lookahead=3))
    assert tuple(found.tokens) == history[1:]


def test_a_model_of_nan_gets_a_clear_error():
    with pytest.raises(GatewrightError, match="finite"):
        beam_search(Scripted(lambda _: [0, np.nan]), [END], 3, BeamSettings())
