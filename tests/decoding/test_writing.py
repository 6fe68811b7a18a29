import numpy as np
import pytest
from decoding.steppers import Scripted, random_logits

from gatewright.decoding import GenerationSettings, generate_text, stream_text
from gatewright.errors import InputError
from gatewright.text import END, TOKEN_KINDS, Text, TokenSettings, train_tokenizer

LINE = "the kitten, then the mitten\n"
METHODS = [{"temperature": 0}, {"beam": 3}, {"lookahead": 2}]


def learn(kind):
    return train_tokenizer(Text.of(LINE * 3), TokenSettings(kind))


def parrot(tokenizer):
    """Says the line again and again, and is lost after any token that does not belong."""
    ids = [END, *tokenizer.encode(LINE * 20).tolist()]

    def logits_of(history):
        logits = np.zeros(len(tokenizer))
        logits[ids[len(history)]] = 30 * (list(history) == ids[: len(history)])
        return logits

    return Scripted(logits_of)


@pytest.mark.parametrize("kind", TOKEN_KINDS)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("prompt", ["", "the", "the ", "the kitten,", "the kitten, ", "the kitten, then"])
def test_a_prompt_is_continued_wherever_it_stops(kind, method, prompt):
    tokenizer = learn(kind)
    (sample,) = generate_text(parrot(tokenizer), tokenizer, prompt, GenerationSettings(**method), items=True)
    assert (sample.text, sample.cut) == (LINE[:-1], False)


def test_running_text_goes_on_past_a_line_end_and_length_counts_tokens():
    tokenizer = learn("whitespace")
    (sample,) = generate_text(parrot(tokenizer), tokenizer, "the", GenerationSettings(length=6, seed=0))
    assert (sample.continuation, sample.cut) == (" kitten, then the mitten\nthe", True)


@pytest.mark.parametrize("kind", TOKEN_KINDS)
def test_the_prompt_stays_as_typed_and_samples_hold_only_known_text(kind):
    tokenizer, prompt = learn(kind), "Zoe\u0308  😀"
    settings = GenerationSettings(length=40, samples=3, seed=0)
    samples = generate_text(Scripted(random_logits(len(tokenizer))), tokenizer, prompt, settings)
    streamed = list(stream_text(Scripted(random_logits(len(tokenizer))), tokenizer, prompt, settings))
    for number, sample in enumerate(samples):
        assert sample.text == prompt + "".join(text for owner, text in streamed if owner == number)
        assert sample.continuation and set(sample.continuation) <= set(LINE)


def test_the_unknown_token_is_written_when_asked_for():
    tokenizer, settings = learn("char"), GenerationSettings(length=1, allow_unknown=True, temperature=0)
    stepper = Scripted(lambda _: np.eye(len(tokenizer))[1])
    assert generate_text(stepper, tokenizer, "", settings)[0].text == "<unk>"


@pytest.mark.parametrize("kind", TOKEN_KINDS)
@pytest.mark.parametrize("method", METHODS)
def test_no_part_of_the_stop_text_is_streamed(kind, method):
    tokenizer, settings = learn(kind), GenerationSettings(length=30, stop=("the mi", "never"), **method)
    assert "".join(text for _, text in stream_text(parrot(tokenizer), tokenizer, "", settings)) == LINE[:17]


def test_text_held_back_for_a_stop_that_never_came_is_given_out():
    tokenizer, settings = learn("char"), GenerationSettings(length=7, stop="kitchen", temperature=0)
    assert generate_text(parrot(tokenizer), tokenizer, "", settings)[0].text == "the kit"


@pytest.mark.parametrize("method", METHODS)
def test_no_run_of_tokens_comes_twice(method):
    tokenizer, settings = learn("char"), GenerationSettings(length=40, no_repeat=3, **method)
    text = generate_text(Scripted(lambda _: np.arange(len(tokenizer))), tokenizer, "mmm", settings)[0].text
    assert len({text[at : at + 3] for at in range(41)}) == 41


@pytest.mark.parametrize(("penalty", "expected"), [(2, "aaaa"), (3, "abaa")])
def test_the_penalty_divides_the_odds_of_recent_tokens_once(penalty, expected):
    tokenizer = train_tokenizer(Text.of("ab"), TokenSettings("char"))
    settings = GenerationSettings(length=4, temperature=0, repetition_penalty=penalty)
    assert generate_text(Scripted(lambda _: [-9, -9, 1, 0]), tokenizer, "", settings)[0].text == expected


def test_a_prompt_past_the_limit_is_refused_before_any_step():
    stepper = Scripted(random_logits(3))
    with pytest.raises(InputError, match="prompt"):
        stream_text(stepper, learn("char"), "x" * 1_000_001, GenerationSettings())
    assert not stepper.batch_sizes
