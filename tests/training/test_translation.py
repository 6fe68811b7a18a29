import json
import time

import numpy as np
import pytest
import tiny_models
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import CELL_FILE, assert_same_weights, stop_at
from tiny_translators import TINY, pairs, train
from torch.nn import functional as F

import gatewright as gw
from gatewright.cells import resolve
from gatewright.models.translator_search import padded
from gatewright.text import END, read_pair_corpus
from gatewright.training import translation
from gatewright.training.events import Interrupted, Measured, Note
from gatewright.training.pair_batches import EncodedPairs, PairBatches


def test_a_translator_learns_sentences_that_it_never_saw(tmp_path):
    events = []
    model = train(tmp_path / "m", steps=250, lr=0.01, dropout=0, validations=3, callback=events.append)
    unseen = [pair for pair in pairs(60, seed=1) if pair not in pairs()]
    assert gw.load(tmp_path / "m").evaluate(unseen)["bleu"] == model.evaluate(unseen)["bleu"]
    assert model.evaluate(unseen)["bleu"].score > 80
    scores = [
        event.validation["bleu"] for event in events if isinstance(event, Measured) and event.validation
    ]
    assert events[-1].best.validation["bleu"] == max(scores)


@pytest.mark.parametrize("tied", [True, False])
def test_the_loss_and_its_gradients_are_torchs_with_label_smoothing(tied):
    corpus = translation.prepare(*read_pair_corpus(pairs()), TINY)
    chosen = {"steps": 1, "dropout": 0.0, "label_smoothing": 0.2, "tied": tied, "batch": 1000}
    task = translation.new_task(translation.choose_settings(TINY | chosen, corpus), resolve("lstm"), corpus)
    network, batch = task.network, corpus.train.take(task.batches[0])
    targets, lengths = padded(batch.targets)
    inputs = torch.cat([torch.full_like(targets[:1], END), targets[:-1]])
    logits = network.logits(network.decode(inputs, network.encode(*padded(batch.sources)))[0])
    real = torch.arange(len(targets))[:, None] < lengths
    expected = F.cross_entropy(logits[real], targets[real], label_smoothing=0.2)
    objective, reported, tokens = task.loss(0)
    assert not real.all() and tokens == real.sum()
    assert reported == pytest.approx(F.cross_entropy(logits[real], targets[real]).item(), rel=1e-5)
    torch.testing.assert_close(objective, expected)
    gradients = (torch.autograd.grad(loss, list(network.parameters())) for loss in (objective, expected))
    torch.testing.assert_close(*([part.to_dense() for part in each] for each in gradients))


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1), st.integers(1, 9))
def test_each_epoch_holds_every_pair_once_in_batches_of_like_length(lengths, batch):
    encoded = EncodedPairs(*([np.zeros(n, int) for n in side] for side in zip(*lengths, strict=True)))
    batches = PairBatches(encoded, batch)
    epoch = [batches[batches.steps_per_epoch + step] for step in range(batches.steps_per_epoch)]
    assert sorted(np.concatenate(epoch)) == list(range(len(lengths)))
    spans = sorted((encoded.lengths[1, places].min(), encoded.lengths[1, places].max()) for places in epoch)
    assert all(spans[at][1] <= spans[at + 1][0] for at in range(len(spans) - 1))


def test_a_resumed_run_and_a_replayed_one_end_with_the_same_weights(tmp_path):
    train(tmp_path / "whole", dropout=0.2, steps=24)
    with pytest.raises(Interrupted):
        train(tmp_path / "parts", dropout=0.2, steps=24, callback=stop_at(13))
    with pytest.raises(gw.InputError, match="read other text"):
        gw.train_translator(pairs(seed=1), tmp_path / "parts", resume=True)
    with pytest.raises(gw.InputError, match="holds a translator"):
        tiny_models.train(tmp_path / "parts", resume=True)
    gw.train_translator(pairs(), tmp_path / "parts", resume=True)
    gw.train_translator(pairs(), tmp_path / "again", settings=tmp_path / "whole" / "settings.json")
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    assert_same_weights(tmp_path / "whole", tmp_path / "again")


def test_what_is_dropped_is_counted_with_its_reason(tmp_path):
    events, source = [], [*pairs(40), ("cat " * 21, "Katze"), ("cat", "Katze " * 21), ("cat", " ")]
    train(tmp_path / "m", source, valid=pairs(5), max_length=20, steps=1, callback=events.append)
    notes = "\n".join(event.text for event in events if isinstance(event, Note))
    assert "Dropped 1 of 43 pairs in the input: a side is blank" in notes
    assert "Dropped 2 of 42 training pairs: a side has over 20 tokens" in notes
    assert "Kept 40 pairs to train on and 5 to validate" in notes


def test_two_pairs_train_with_no_settings_and_validation_adds_no_token(tmp_path):
    model = gw.train_translator([("a b", "c d"), ("b", "d")], tmp_path / "m", valid=[("ж", "я")], steps=2)
    assert "ж" not in model.source_tokenizer.pieces and "я" not in model.target_tokenizer.pieces


def test_a_users_cell_trains_and_loads_only_when_trusted(tmp_path):
    (tmp_path / "mine.py").write_text(CELL_FILE)
    model = train(tmp_path / "m", cell=f"{tmp_path / 'mine.py'}:Mine(gain=0.5)", steps=2)
    with pytest.raises(gw.InputError, match="--trust-code"):
        gw.load(tmp_path / "m")
    assert gw.load(tmp_path / "m", trust_code=True).translations("cat") == model.translations("cat")


def test_fine_tuning_starts_from_the_weights_and_keeps_the_tokens(tmp_path):
    base = train(tmp_path / "base", steps=2)
    tuned = gw.train_translator(
        pairs(30, 1), tmp_path / "tuned", start_from=tmp_path / "base", steps=1, lr=1e-9
    )
    assert tuned.target_tokenizer.pieces == base.target_tokenizer.pieces
    torch.testing.assert_close(tuned.network.state_dict(), base.network.state_dict())
    with pytest.raises(gw.InputError, match="heads is fixed"):
        gw.train_translator(pairs(), tmp_path / "other", start_from=tmp_path / "base", heads=1)


def test_a_time_budget_is_recorded_as_steps(tmp_path):
    train(tmp_path / "m", minutes=0.02, started=time.monotonic())
    recorded, summary = (
        json.loads((tmp_path / "m" / name).read_text()) for name in ("settings.json", "run.json")
    )
    assert (recorded["minutes"], recorded["steps"]) == (None, summary["step"])


def test_a_larger_budget_buys_a_wider_model_and_more_dropout():
    corpus = translation.prepare(*read_pair_corpus(pairs(30_000)), TINY)
    small, large = (translation.choose_settings({"minutes": 1}, corpus, paid) for paid in (1e12, 1e14))
    assert small.hidden < large.hidden and small.dropout < large.dropout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"heads": 3}, "3 heads cannot share"),
        ({"max_length": 1}, "Every training pair has over 1 tokens"),
        ({"hidden": 2**15, "layers": 64}, "GB to train"),
        ({"unroll": 5}, "no setting called 'unroll'"),
    ],
)
def test_bad_settings_are_refused_and_leave_no_folder(tmp_path, settings, message):
    with pytest.raises(gw.InputError, match=message):
        train(tmp_path / "m", **settings)
    assert not (tmp_path / "m").exists()


def test_a_run_that_diverges_stops_and_says_what_to_try(tmp_path):
    with pytest.raises(gw.DivergedError, match="lower --lr"):
        train(tmp_path / "m", optimizer="sgd", lr=1e6, clip=0)
