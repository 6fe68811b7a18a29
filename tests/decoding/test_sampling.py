import numpy as np
import pytest
from decoding.steppers import Scripted, random_logits

from gatewright.compiler.cpu.draw import draw
from gatewright.decoding import GenerationSettings, sample_tokens
from gatewright.decoding.sampling import uniforms
from gatewright.errors import GatewrightError, InputError


def run(stepper, limit, end=None, banned=(), **settings):
    settings = GenerationSettings(**{"seed": 0, **settings})
    samples = [[] for _ in range(settings.samples)]
    for alive, tokens in sample_tokens(stepper, 0, limit, settings, end, banned):
        for number, token in zip(alive, tokens, strict=True):
            samples[number].append(token)
    return samples


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 4, 2, 2, 1]),
        ({"temperature": 0.5}, [1, 16, 4, 4, 1]),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-5}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 4, 2, 0, 0]),
        ({"top_k": 99}, [1, 4, 2, 2, 1]),
        ({"top_p": 0.7}, [0, 4, 2, 2, 0]),
        ({"top_k": 3, "top_p": 0.7}, [0, 4, 2, 0, 0]),
        ({"banned": [1]}, [1, 0, 2, 2, 1]),
        ({"banned": [1, 2], "temperature": 0}, [0, 0, 0, 1, 0]),
    ],
)
@pytest.mark.parametrize("samples", [1, 50])
def test_tokens_come_as_often_as_the_settings_say(settings, weights, samples):
    logits = np.log([1, 4, 2, 2, 1]) + 100
    drawn = run(Scripted(lambda _: logits), 1500 // samples, samples=samples, **settings)
    shares = np.bincount(np.ravel(drawn), minlength=5) / 1500
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.04)
    assert np.array_equal(shares > 0, np.array(weights) > 0)


@pytest.mark.parametrize("vocabulary", [7, 1025, 3000])
@pytest.mark.parametrize("samples", [1, 3])
def test_a_draw_is_the_inverse_of_the_float64_distribution(vocabulary, samples):
    logits_of = random_logits(vocabulary)
    for numbers, tokens in zip(
        uniforms(0, 3, 0), run(Scripted(logits_of), 20, samples=samples), strict=False
    ):
        for step, token in enumerate(tokens):
            sums = np.exp(logits_of((0, *tokens[:step]))).cumsum()
            assert token == np.searchsorted(sums / sums[-1], numbers[step])


@pytest.mark.parametrize("size", [9, 2000])
def test_the_extreme_uniform_numbers_draw_no_impossible_token(size):
    weights = np.zeros(size, np.float32)
    weights[3 : size // 2] = 0.1
    with np.errstate(divide="ignore"):
        logits = np.log(weights)
    assert tuple(draw(logits.copy(), 1.0, uniform) for uniform in (0.0, 1 - 2**-53)) == (3, size // 2 - 1)


def test_finished_samples_leave_the_batch_and_change_no_other():
    stepper = Scripted(random_logits(4))
    samples = run(stepper, 300, end=0, samples=8)
    assert all(tokens.index(0) == len(tokens) - 1 for tokens in samples)
    assert sum(stepper.batch_sizes) == sum(map(len, samples))
    assert samples[:3] == run(Scripted(random_logits(4)), 300, end=0, samples=3)
    assert samples != run(Scripted(random_logits(4)), 300, end=0, samples=8, seed=1)


@pytest.mark.parametrize("samples", [1, 2])
def test_a_model_of_nan_gets_a_clear_error(samples):
    with pytest.raises(GatewrightError, match="finite"):
        run(Scripted(lambda _: [0, np.nan]), 1, samples=samples)


@pytest.mark.parametrize(
    "settings",
    [
        {"length": -1},
        {"length": 2.5},
        {"length": 10**7, "samples": 100},
        {"temperature": float("nan")},
        {"top_p": 1.5},
        {"top_k": 0},
        {"beam": 10**6},
        {"beam": 2, "samples": 3},
        {"beam": 2, "top_k": 3},
        {"stop": ""},
        {"seed": -1},
    ],
)
def test_settings_past_their_limits_are_refused(settings):
    with pytest.raises(InputError):
        GenerationSettings(**settings)
