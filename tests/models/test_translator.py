import itertools
import json
from dataclasses import fields, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import sacrebleu
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_translators import pairs

import gatewright as gw
from gatewright.cells import BUILT_IN, resolve
from gatewright.decoding import BeamSettings
from gatewright.models.attention_picture import Alignment
from gatewright.models.translator_network import Attention, TranslatorArchitecture, TranslatorNetwork
from gatewright.models.translator_search import padded, search
from gatewright.text import END

FORMAT_1 = Path(__file__).with_name("format-1-translator")
SHORT, LONG = "The owl sees a cow.", "The cat bites a goat, the mouse likes a owl."


@pytest.fixture
def model():
    return gw.load(FORMAT_1)


def untrained(model, cell="lstm", **changes):
    network = TranslatorNetwork(replace(model.network.architecture, **changes), resolve(cell)).eval()
    for layer in network.modules():
        if isinstance(layer, gw.Recurrent):
            layer.backend = "eager"
    return network


@torch.no_grad()
def log_probability(network, source, tokens):
    """Of the tokens as one sequence, with no batch and no search."""
    features, _ = network.decode(
        torch.tensor([END, *tokens[:-1]])[:, None], network.encode(*padded([source]))
    )
    return float(network.logits(features[:, 0]).log_softmax(-1)[range(len(tokens)), tokens].sum())


def test_a_translator_of_format_1_still_translates(model):
    best = model.translations([SHORT, LONG], length_penalty=1.0)
    assert [found[0].text for found in best] == [
        "Die Eule sieht eine Kuh.",
        "Die Katze beißt eine Ziege, die Maus mag eine Eule.",
    ]
    assert [found[0].score for found in best] == pytest.approx([-0.10161, -0.09966], abs=1e-4)
    saved = json.loads((FORMAT_1 / "model.json").read_text())["architecture"]
    assert saved.keys() == {field.name for field in fields(TranslatorArchitecture)}


UNUSUAL = ["gru", "sru", "phased", "lstm(proj_size=3)"]


@pytest.mark.parametrize(
    "cell",
    [*UNUSUAL, *(pytest.param(name, marks=pytest.mark.slow) for name in BUILT_IN if name not in UNUSUAL)],
)
def test_the_search_scores_as_the_whole_sequence_does_with_any_cell(model, cell):
    network = untrained(model, cell, layers=2, length_ratio=0.1)
    sources = [np.array([2, 3, 4, 5, 6]), np.array([7])]
    for source, found in zip(sources, search(network, sources, BeamSettings(3, 2), ()), strict=True):
        for each in found:
            whole = log_probability(network, source, each.tokens + [END] * (not each.cut))
            assert each.log_probability == pytest.approx(whole, rel=1e-4)


def test_attention_equals_that_of_torch():
    ours, theirs = Attention(8, 2), torch.nn.MultiheadAttention(8, 2)
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    theirs.in_proj_bias.data[:8] = ours.query.bias
    theirs.out_proj = ours.output
    x, encoded, hidden = (
        torch.randn(3, 2, 8),
        torch.randn(4, 2, 8),
        torch.arange(4) >= torch.tensor([[4], [2]]),
    )
    keys, values = ours.keys_and_values(encoded)
    mask = (~hidden).float().log()[:, None, None]
    expected = theirs(ours.norm(x), encoded, encoded, hidden)
    torch.testing.assert_close((ours(x, keys, values, mask), ours.weights(x, keys, mask).mean(1)), expected)


def test_dropout_drops_its_share_and_keeps_the_mean(model):
    network = untrained(model, dropout=0.3).train()
    kept = network.embed(torch.ones(1, 1), torch.zeros(333, 301, dtype=torch.int64))
    assert (float((kept == 0).float().mean()), float(kept.mean())) == pytest.approx((0.3, 1), abs=0.01)


def test_a_wide_beam_equals_brute_force(model, monkeypatch):
    monkeypatch.setattr(TranslatorArchitecture, "output_limit", lambda self, tokens: 4)
    network, source = untrained(model, target_vocabulary=3, tied=False), np.array([2, 3])
    ended = [[*body, END] for length in range(4) for body in itertools.product([1, 2], repeat=length)]
    every = ended + [list(body) for body in itertools.product([1, 2], repeat=4)]
    scores = sorted(log_probability(network, source, tokens) / len(tokens) ** 0.7 for tokens in every)
    (found,) = search(network, [source], BeamSettings(40, 6, 0.7), ())
    assert [each.score for each in found] == pytest.approx(scores[::-1][:6], abs=1e-5)


def test_a_sentence_has_the_same_translation_alone_and_beside_a_long_one(model):
    (alone,), (_, beside) = (
        model.translations([SHORT], n_best=3),
        model.translations([LONG * 9, SHORT], n_best=3),
    )
    assert [each.text for each in alone] == [each.text for each in beside]
    assert [each.score for each in alone] == pytest.approx([each.score for each in beside], abs=1e-5)


def test_order_is_kept_across_batches(model, monkeypatch):
    sources = [source for source, _ in pairs(9, seed=1)]
    monkeypatch.setattr("gatewright.models.translator_search._MOST_ROWS", 10)
    assert model.translate(sources) == list(map(model.translate, sources))


def test_n_best_entries_are_distinct_and_start_with_the_best(model):
    model.target_tokenizer.pieces[model.target_tokenizer.index["Kuh"]] = "Maus"  # two tokens, one spelling
    (found,) = model.translations([SHORT], beam=40, n_best=30)
    assert len({each.text for each in found}) == len(found) > 1
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
    assert found[0].text == model.translate(SHORT, beam=40)


@settings(max_examples=15)
@given(st.lists(st.text("ab \r\n\t\u2028.", max_size=6), max_size=5))
def test_n_lines_give_n_lines_and_a_blank_gives_a_blank(lines):
    written = [found[0].text for found in gw.load(FORMAT_1).translations(lines, beam=2)]
    assert [len(text.splitlines()) for text in written] == [int(bool(line.strip())) for line in lines]


def test_a_string_is_translated_line_by_line_and_a_path_is_read(model, tmp_path):
    (tmp_path / "in.txt").write_text(f"{SHORT}\n\n{LONG}\n")
    assert model.translate(f"{SHORT}\r\n\r\n{LONG}").split("\n") == model.translate(tmp_path / "in.txt")


def test_typographic_marks_that_the_model_never_saw_are_read_as_plain_ones(tmp_path):
    model = gw.train_translator(
        [("I'm \u201cin\u201d", "a"), ("b", "c")] * 2, tmp_path, valid=[("b", "c")], steps=1
    )
    (ids,) = model.encode(["I\u2019m\xa0\u201cin\u201d"])
    assert model.source_tokenizer.decode(ids) == "I'm \u201cin\u201d"


def test_damaged_weights_give_an_error_and_no_translation(model):
    model.network.bias.data[5] = torch.nan
    with pytest.raises(gw.GatewrightError, match="no token a finite score"):
        model.translate(SHORT)


def test_the_limit_follows_the_input_and_a_cut_result_is_flagged(model):
    model.network.bias.data[END] = -1e4
    short, long = (found[0] for found in model.translations(["cat", "cat " * 300], beam=1))
    assert short.cut and long.cut and len(short.tokens) < 20 and len(long.tokens) > 600
    with pytest.warns(UserWarning, match="1 of 2 translations were cut .*: line 2"):
        model.translate(["", "cat"])


@pytest.mark.parametrize("line", ["cat " * 2001, "a" * 10**6], ids=["tokens", "characters"])
def test_a_line_past_the_limit_is_refused_by_its_number(model, line):
    with pytest.raises(gw.InputError, match=r"Line 2 has .* over the limit"):
        model.translate([SHORT, line])


def test_evaluate_gives_the_scores_of_sacrebleu(model):
    sources, targets = [SHORT, LONG], ["die Eule sieht eine Kuh!", "Die Katze beißt eine Ziege."]
    scores, written = model.evaluate(zip(sources, targets, strict=True)), model.translate(sources)
    assert scores["bleu"].score == pytest.approx(sacrebleu.corpus_bleu(written, [targets]).score)
    assert scores["chrf"].score == pytest.approx(sacrebleu.corpus_chrf(written, [targets]).score)
    assert "case:mixed" in scores["bleu"].signature


def test_the_attention_has_a_row_for_each_token_written(model):
    alignment = model.attention(SHORT)
    assert alignment.target == ["Die", "Eule", "sieht", "eine", "Kuh", ".", "\n"]
    np.testing.assert_allclose(alignment.weights.sum(1), np.ones(7), rtol=1e-5)


def test_the_picture_keeps_any_token_as_text():
    picture = Alignment(["</text><script>", "\x1b\udc80"], ["&"], np.array([[0.25, 0.75]])).svg()
    texts = ElementTree.fromstring(picture.encode()).findall("{*}text")
    assert [text.text for text in texts] == ["</text><script>", "\ufffd\ufffd", "&"]
