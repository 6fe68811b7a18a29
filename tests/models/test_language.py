import math

import numpy as np
import pytest
import torch
from tiny_models import story, train

import gatewright as gw
from gatewright.models import evaluation, neural_cache
from gatewright.models.stepper import LanguageStepper
from gatewright.text import END

SENTENCE = "a quick fox jumps\n"
NAMES = ["anna", "bob", "carl", "dora", "emil", "fay", "gus", "hanna", "ida", "jon"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("story"), steps=40, layers=2, dropout=0.2)


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    return train(tmp_path_factory.mktemp("names"), NAMES * 10, valid=NAMES, steps=150, lr=0.03, dropout=0)


def stepwise(model, text):
    """Log-probabilities from the stepper, one token at a time."""
    stepper, ids = LanguageStepper(model.network), model.tokenizer.encode(text)
    logits = [torch.tensor(stepper.step(np.array([token]))[0]) for token in [END, *ids[:-1]]]
    return torch.stack(logits).double().log_softmax(-1)[range(len(ids)), ids].tolist()


def test_an_overfitted_sentence_is_written_back_with_the_whole_sequences_scores(tmp_path):
    model = train(tmp_path, [SENTENCE * 40], lines=False, steps=120, lr=0.03, dropout=0)
    assert model.generate(temperature=0, length=2 * len(SENTENCE)) == 2 * SENTENCE
    assert [score.log_probability for score in model.score(SENTENCE)] == pytest.approx(
        stepwise(model, SENTENCE), abs=1e-5
    )


@pytest.mark.parametrize("chunk", [7, 8192])
def test_evaluation_carries_the_state_over_chunks_and_counts_each_token_once(model, monkeypatch, chunk):
    monkeypatch.setattr(evaluation, "_CHUNK_TOKENS", chunk)
    text = "the é sees\n" + story(4, 2)
    result, total = model.evaluate([text]), -sum(stepwise(model, text))
    assert result.tokens == len(text)
    assert result.loss == pytest.approx(total / len(text))
    assert result.perplexity == pytest.approx(math.exp(result.loss))
    assert result.bits_per_byte == pytest.approx(total / math.log(2) / len(text.encode()))
    assert result.unknown_rate == 1 / len(text)


@pytest.mark.parametrize("batch", [1, 2, 64])
def test_items_score_as_they_do_alone_at_any_batch(names, monkeypatch, batch):
    monkeypatch.setattr(evaluation, "_CHUNK_TOKENS", 32)
    items = ["a", "anna" * 24 + "ab", "bob"]
    alone = [score for item in items for score in stepwise(names, item + "\n")]
    assert names.evaluate(items, batch=batch).loss == pytest.approx(-sum(alone) / len(alone))
    assert [s.log_probability for s in names.score("\n".join(items) + "\n")] == pytest.approx(alone, abs=1e-4)


def test_a_uniform_models_perplexity_is_its_vocabulary_size(tmp_path):
    model = train(tmp_path, steps=1, valid=["zzz qqq\n" * 3])
    model.network.output.data.zero_()
    model.network.bias.data.zero_()
    assert "z" not in model.tokenizer.pieces
    assert model.evaluate([story(5)]).perplexity == pytest.approx(len(model.tokenizer))


def test_the_cache_equals_its_definition_and_is_reported_apart(model, monkeypatch):
    monkeypatch.setattr(neural_cache, "_BLOCK", 4)
    monkeypatch.setattr(evaluation, "_CHUNK_TOKENS", 10)
    text = story(3, 5)
    ids, plain = torch.tensor(model.tokenizer.encode(text)), stepwise(model, text)
    features = model.network(torch.tensor([END, *ids[:-1]])[:, None])[0][:, 0].detach()
    total = plain[0]
    for at in range(1, len(ids)):
        past = slice(max(0, at - 6), at)
        cached = (2 * features[past] @ features[at]).softmax(0)[ids[past] == ids[at]].sum()
        total += math.log(0.75 * math.exp(plain[at]) + 0.25 * cached)
    result = model.evaluate([text], cache=6, cache_weight=0.25, cache_scale=2)
    assert result.cache_loss == pytest.approx(-total / len(ids))
    assert result.loss == model.evaluate([text]).loss


def test_a_model_of_names_writes_whole_names_from_an_empty_prompt(names):
    written = names.generate(samples=30, temperature=0.3, seed=1)
    assert len(set(written)) > 3
    assert sum(name in NAMES for name in written) > 24


def test_the_prompt_is_kept_as_typed_and_a_stream_is_the_same_text(model):
    prompt = "The  e\u0301 ☃"
    text = model.generate(prompt, length=25, seed=3)
    assert text == prompt + "".join(model.stream(prompt, length=25, seed=3))
    assert len(text) == len(prompt) + 25


def test_a_beams_scores_are_the_models_own(model):
    for sample in model.samples("the ", length=6, beam=4, samples=3, length_penalty=0):
        assert sample.score == pytest.approx(
            sum(s.log_probability for s in model.score(sample.text)[4:]), abs=1e-4
        )


def test_an_empty_text_has_no_scores_and_no_perplexity(model):
    assert model.score("") == []
    with pytest.raises(gw.InputError):
        model.evaluate(iter([]))
