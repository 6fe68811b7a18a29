import json
import math
import signal
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from tiny_models import assert_same_weights, contents, stop_at, story, train

import gatewright as gw
from gatewright.training import budget
from gatewright.training.events import Ended, Measured, Note, Started, Stepped
from gatewright.training.loop import Trainer
from gatewright.training.settings import Settings

NOISY = {
    "tokens": "whitespace",
    "layers": 2,
    "dropout": 0.3,
    "weight_drop": 0.2,
    "softmax_samples": 3,
    "softmax_head": 2,
    "tied": True,
    "average": 0.8,
    "validations": 3,
    "sample_length": 4,
}


def notes(events):
    return " ".join(event.text for event in events if isinstance(event, Note))


@pytest.mark.parametrize("settings", [{}, NOISY, NOISY | {"sparse": True, "lines": True}])
def test_a_run_stopped_and_resumed_ends_with_the_weights_of_an_unbroken_one(tmp_path, settings):
    train(tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt, match="--resume"):
        train(tmp_path / "parts", callback=stop_at(3), **settings)
    gw.load(tmp_path / "parts")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "parts", resume=True, callback=stop_at(10), **settings)
    gw.train([story()], tmp_path / "parts", resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    assert contents(tmp_path / "whole").keys() == contents(tmp_path / "parts").keys()


def test_the_real_ctrl_c_waits_for_the_step_and_the_handler_is_put_back(tmp_path):
    def press(event):
        if isinstance(event, Stepped) and event.step == 4:
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt, match="Saved at step 4"):
            train(tmp_path, callback=press)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_resume_refuses_other_settings_and_other_text(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, callback=stop_at(3))
    before = contents(tmp_path)
    for change, message in [
        ({"steps": 30}, "steps 30"),
        ({"cell": "gru"}, "gru"),
        ({"text": [story(seed=1)]}, "text"),
    ]:
        with pytest.raises(gw.InputError, match=message):
            train(tmp_path, resume=True, **change)
    assert contents(tmp_path) == before


def test_a_timed_run_replays_from_its_recorded_settings(tmp_path, monkeypatch):
    def review(self, plan, step, validations_left):
        return plan.revised(step, {2: 50, 9: 21}[step]) if step in (2, 9) else plan

    monkeypatch.setattr("gatewright.training.pacer.Pacer.review", review)
    train(tmp_path / "timed", minutes=1, **NOISY)
    recorded = tmp_path / "timed" / "settings.json"
    assert json.loads(recorded.read_text())["revisions"][1] == [9, 50]
    gw.train([story()], tmp_path / "again", settings=recorded)
    assert_same_weights(tmp_path / "timed", tmp_path / "again")


def test_a_run_depends_on_its_seed_alone_and_leaves_the_callers_generator(tmp_path, monkeypatch):
    monkeypatch.delattr(budget, "measure_speed")
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        torch.rand(3)
        state = torch.get_rng_state()
        with torch.no_grad():
            train(tmp_path / name, seed=seed, callback=lambda event: None, **NOISY)
        gw.load(tmp_path / name).generate(length=3)
        assert torch.equal(state, torch.get_rng_state())
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "a", tmp_path / "c")


def test_the_preset_trains_as_a_plain_pytorch_loop_does(tmp_path):
    shared = {"preset": "ptb-small", "valid": [story(9, 1)], "validations": 1, "decay_after": 1, "clip": 0.5}
    start = train(tmp_path / "start", [story(20)], steps=1, lr=1e-30, **shared)
    trained = train(tmp_path / "end", [story(20)], epochs=3, **shared).network
    begun, vocabulary = start.network, len(start.tokenizer)
    assert all(0.05 < weight.abs().max() <= 0.1 for weight in begun.parameters())
    embed, lstm, output = (
        torch.nn.Embedding(vocabulary, 16),
        torch.nn.LSTM(16, 16, 2),
        torch.nn.Linear(16, vocabulary),
    )
    theirs = {"embedding": embed.weight, "output": output.weight, "bias": output.bias}
    for layer in range(2):
        getattr(lstm, f"bias_hh_l{layer}").requires_grad_(False).zero_()
        for ours, name in [("wx.weight", "weight_ih"), ("wx.bias", "bias_ih"), ("wh.weight", "weight_hh")]:
            theirs[f"recurrent.cells.{layer}.{ours}"] = getattr(lstm, f"{name}_l{layer}")
    for name, weight in begun.state_dict().items():
        theirs[name].data.copy_(weight)
    rows = torch.tensor(start.tokenizer.encode(story(20))).view(4, 30).T
    for rate in (1, 0.5, 0.25):
        state = None
        for at in range(0, 24, 8):
            y, state = lstm(embed(rows[at : at + 8]), state)
            state = tuple(part.detach() for part in state)
            targets = rows[at + 1 : at + 9].flatten()
            (
                torch.nn.functional.cross_entropy(output(y).flatten(0, 1), targets, reduction="sum") / 4
            ).backward()
            torch.nn.utils.clip_grad_norm_(theirs.values(), 0.5)
            for weight in theirs.values():
                weight.data -= rate * weight.grad
                weight.grad = None
    torch.testing.assert_close(dict(trained.state_dict()), theirs, rtol=1e-3, atol=1e-4)


def test_a_uniform_start_keeps_a_forget_bias(tmp_path):
    model = train(tmp_path, cell="lstm(forget_bias=2)", init_range=0.01, steps=1, lr=1e-30)
    i, f, _, _ = model.network.recurrent.cells[0].wx.bias.chunk(4)
    assert f.eq(2).all() and i.abs().max() <= 0.01


def test_the_folder_has_the_log_the_samples_and_the_curves(tmp_path):
    model = train(tmp_path, steps=60, sample_length=10, sample_prompt="the <", valid=[story(20, 1)])
    log = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in log if line["validation"]] == [30, 60]
    assert log[-1]["loss"] < log[0]["loss"] - 0.5
    assert log[-1]["validation"]["loss"] == pytest.approx(model.evaluate([story(20, 1)]).loss)
    assert (tmp_path / "samples.txt").read_text().count("\nthe <") == 2
    curves = ElementTree.parse(tmp_path / "curves.svg").findall("{*}polyline")
    assert [len(curve.get("points").split()) for curve in curves] == [60, 2]


def test_validation_in_pieces_counts_each_token_once_and_is_close_to_exact(tmp_path):
    events = []
    model = train(tmp_path, valid=[story(200, 1)], callback=events.append)
    exact, figures = model.evaluate([story(200, 1)]), events[-1].best.validation
    assert figures["tokens"] == exact.tokens
    assert figures["loss"] == pytest.approx(exact.loss, rel=1e-4)


class Scripted:
    """A task with one weight, whose validation scores are given."""

    steps_per_epoch = 1

    def __init__(self, scores):
        self.network, self.carried, self.scores = torch.nn.Linear(1, 1, False), {}, iter(scores)
        self.network.weight.data.zero_()

    def loss(self, step):
        return -self.network.weight.sum(), 1.0, 1

    def validate(self):
        return (score := next(self.scores)), {"loss": score}

    def sample(self):
        return None


def test_a_plateau_halves_the_rate_patience_stops_and_the_best_weights_stay():
    task, events = Scripted([5, 6, 4, 4, 7, 1]), []
    plain = {"optimizer": "sgd", "lr": 1, "schedule": "constant", "warmup": 0}
    ended = Trainer(task, Settings(steps=9, validations=9, plateau=True, patience=2, **plain)).run(
        events.append
    )
    assert [event.rate for event in events if isinstance(event, Measured)] == [1, 1, 0.5, 0.5, 0.25]
    assert (ended.ending, ended.step, ended.best.step) == ("stopped early", 5, 3)
    assert task.network.weight.item() == 2.5


def test_a_loss_of_nan_stops_the_run_and_keeps_the_last_good_model(tmp_path, monkeypatch):
    def spoil(event):
        if isinstance(event, Stepped) and event.step == 14:
            monkeypatch.setattr(
                "gatewright.models.parts.linear_cross_entropy", lambda x, *a: x.sum(1) * math.nan
            )
        events.append(event)

    events = []
    with pytest.raises(gw.DivergedError, match=r"step 14.*last good model.*--lr"):
        train(tmp_path, valid=[story(9, 1)], callback=spoil)
    monkeypatch.undo()
    assert isinstance(events[-1], Ended) and events[-1].best.step == 10
    assert gw.load(tmp_path).evaluate([story(9, 1)]).loss == pytest.approx(events[-1].best.validation["loss"])


def test_fine_tuning_keeps_the_ids_and_reports_new_characters(tmp_path):
    base, events = train(tmp_path / "base", steps=40), []
    text = [story().replace("owl", "ßat")]
    tuned = gw.train(text, tmp_path / "tuned", start_from=tmp_path / "base", steps=5, callback=events.append)
    assert tuned.tokenizer.pieces == base.tokenizer.pieces
    assert "Unknown tokens: " in notes(events)
    assert tuned.evaluate(text).loss < base.evaluate(text).loss
    with pytest.raises(gw.InputError, match="hidden is fixed"):
        train(tmp_path / "wider", start_from=tmp_path / "base", hidden=17)
    with pytest.raises(gw.InputError, match="another folder"):
        train(tmp_path / "base", start_from=tmp_path / "base", overwrite=True)


@pytest.mark.parametrize("text", [story(10)[:200], "abab"])
def test_sizes_fit_a_tiny_text_and_say_so(tmp_path, text):
    events = []
    gw.train(iter([text]), tmp_path, lines=False, epochs=1, sample_length=3, callback=events.append)
    assert "very little text" in notes(events)
    assert next(event for event in events if isinstance(event, Started)).settings.hidden == 32


def test_the_rules_own_cell_resumes_and_fine_tunes(tmp_path):
    open_sizes = {"hidden": None, "embedding": None, "tied": True}
    whole = train(tmp_path / "whole", **open_sizes)
    assert whole.cell.name.startswith("mogrifier")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "parts", callback=stop_at(3), **open_sizes)
    train(tmp_path / "parts", resume=True, **open_sizes)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    plain = {"optimizer": "sgd", "lr": 1e-30, "steps": 1}
    tuned = gw.train([story()], tmp_path / "tuned", start_from=tmp_path / "whole", **plain)
    assert tuned.score("the cat") == whole.score("the cat")


def test_a_scaled_embedding_equals_input_weights_that_much_larger(tmp_path):
    scaled, plain = (train(tmp_path / str(n), embedding_scale=n, steps=1, lr=1e-30) for n in (3, 1))
    plain.network.recurrent.cells[0].wx.weight.data *= 3
    assert scaled.evaluate([story(9)]).loss == pytest.approx(plain.evaluate([story(9)]).loss, rel=1e-6)
    assert scaled.generate(length=20, seed=1) == plain.generate(length=20, seed=1)


def test_one_line_of_a_megabyte_trains(tmp_path):
    (tmp_path / "line.txt").write_text("the cat sees a dog " * 55_000)
    assert train(tmp_path / "m", tmp_path / "line.txt", tokens="char", valid_tokens=500).generate(length=5)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "no text"),
        (story(5), {"batch": 50}, "do not fill one batch"),
        (story(), {"hidden": 2**15, "layers": 64}, "GB"),
        ("", {"hidden": 2**15, "layers": 64}, "GB"),
        (story(), {"cell": "hyper(hyper_size=10000000000)"}, "too many to train"),
        (story(), {"one_hot": True, "tied": True}, "One-hot"),
        (story(), {"cell": "lsmt"}, "lstm"),
    ],
    ids=["empty", "batch", "memory", "memory-before-reading", "option", "tied", "cell"],
)
def test_bad_input_is_refused_before_training_and_leaves_no_folder(tmp_path, text, settings, message):
    (tmp_path / "text.txt").write_text(text)
    with pytest.raises(gw.InputError, match=message):
        train(tmp_path / "m", tmp_path / "text.txt", **settings)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("frozen", [False, True])
def test_vectors_start_the_embedding_and_stay_if_frozen(tmp_path, frozen):
    (tmp_path / "vectors.txt").write_text("cat " + "0.5 " * 16 + "\n")
    model = train(
        tmp_path / "m", tokens="whitespace", vectors=tmp_path / "vectors.txt", freeze_vectors=frozen
    )
    row = model.network.embedding[model.tokenizer.pieces.index("cat")]
    assert (row - 0.5).abs().max() < 0.2 and bool(row.eq(0.5).all()) == frozen


def test_cbow_vectors_are_kept_in_the_folder(tmp_path):
    pytest.importorskip("gensim")
    model = train(tmp_path, tokens="whitespace", vectors="cbow", freeze_vectors=True)
    np.testing.assert_array_equal(np.load(tmp_path / "vectors.npy")[2:], model.network.embedding[2:])


@pytest.mark.parametrize("settings", [{"one_hot": True}, {"tied": True, "embedding": 8, "residual": True}])
def test_other_architectures_learn_and_reload(tmp_path, settings):
    events = []
    model = train(tmp_path, steps=40, lr=0.03, callback=events.append, **settings)
    losses = [event.loss for event in events if isinstance(event, Stepped)]
    assert losses[-1] < losses[0] - 0.2
    assert gw.load(tmp_path).score("the cat") == model.score("the cat")


def test_the_penn_treebank_preset_has_the_published_sizes(tmp_path, data):
    def stop(event):
        events.append(event)
        if isinstance(event, Started):
            raise KeyboardInterrupt

    events = []
    with pytest.raises(KeyboardInterrupt):
        gw.train(
            data / "ptb/ptb.train.txt",
            tmp_path,
            valid=data / "ptb/ptb.valid.txt",
            preset="ptb-small",
            callback=stop,
        )
    started = next(event for event in events if isinstance(event, Started))
    assert (started.parameters, started.steps, started.settings.validations) == (4_651_600, 13 * 2323, 13)
    assert "929,589 tokens to train on and 73,760" in notes(events)
