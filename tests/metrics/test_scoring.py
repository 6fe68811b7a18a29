import math
import subprocess
import sys
import unicodedata
from functools import partial
from itertools import zip_longest
from unittest import mock

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

import gatewright as gw
from gatewright.metrics.language import language_of
from gatewright.text import dataset_pairs, read_lines

CANDIDATES = ["The cat sat on a mat.", "A dog runs in the café today.", "Birds sing."]
FIRST = ["The cat sat on the mat.", "The dog runs in the café.", "Birds are singing."]
SECOND = ["A cat sat on a mat.", "A dog runs in the park today.", "The birds sing."]


def write(path, lines):
    path.write_text("".join(line + "\n" for line in lines), "utf-8")
    return path


def test_bleu_is_the_geometric_mean_of_precisions_times_the_brevity_penalty():
    result = gw.score(["a b c d e x"], ["a b c d e f g"], "bleu")["bleu"]
    assert result.score == pytest.approx(100 * math.exp(1 - 7 / 6) * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)


@pytest.mark.parametrize("streams", [[FIRST], [FIRST, SECOND]])
def test_entry_i_holds_the_references_of_candidate_i(streams):
    groups = list(zip(*streams, strict=True))
    results = gw.score(CANDIDATES, groups)
    for name, metric in {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}.items():
        assert results[name].score == metric.corpus_score(CANDIDATES, streams).score
        assert results[name].signature == str(metric.get_signature())
        single = getattr(sacrebleu, f"sentence_{name}")
        expected = [single(*pair).score for pair in zip(CANDIDATES, groups, strict=True)]
        assert results[name].lines == pytest.approx(expected)


SENTENCES = st.text("aAb  .,1-\n语", max_size=24).map(str.strip)


@given(
    st.lists(st.tuples(SENTENCES, st.lists(SENTENCES.filter(bool), min_size=1, max_size=3)), min_size=1),
    st.sampled_from(["13a", "zh", "char"]),
    st.booleans(),
)
def test_every_score_is_sacrebleus_own(lines, tokenizer, lowercase):
    candidates, groups = zip(*lines, strict=True)
    with mock.patch("gatewright.metrics.overlap._BATCH_CHARACTERS", 60):
        results = gw.score(candidates, groups, bleu_tokenizer=tokenizer, lowercase=lowercase)
    bleu, chrf = partial(sacrebleu.BLEU, lowercase, True, tokenizer), sacrebleu.CHRF(lowercase=lowercase)
    for name, whole, single in (("bleu", bleu(), bleu(effective_order=True)), ("chrf", chrf, chrf)):
        assert results[name].score == min(whole.corpus_score(candidates, [*zip_longest(*groups)]).score, 100)
        assert results[name].signature == str(whole.get_signature())
        assert results[name].lines == [min(single.sentence_score(*line).score, 100) for line in lines]


def test_strings_lists_iterators_and_files_score_alike(tmp_path):
    lines = {"c": CANDIDATES, "first": FIRST, "second": SECOND}
    candidates, first, second = (write(tmp_path / name, texts) for name, texts in lines.items())
    one, two = gw.score(CANDIDATES, FIRST), gw.score(CANDIDATES, zip(FIRST, SECOND, strict=True))
    assert gw.score(iter(CANDIDATES), [[text] for text in FIRST]) == one != two
    assert gw.score(candidates, first) == gw.score(str(candidates), FIRST) == one
    assert (
        gw.score(CANDIDATES, [first, second]) == gw.score(str(candidates), [str(first), str(second)]) == two
    )


def test_a_blank_among_several_references_is_no_reference():
    ragged = gw.score(CANDIDATES, [[FIRST[0], SECOND[0]], FIRST[1], [FIRST[2]]])
    assert gw.score(CANDIDATES, [[FIRST[0], SECOND[0]], ["", FIRST[1]], [FIRST[2], " "]]) == ragged
    assert "nrefs:var" in ragged["bleu"].signature


def test_lines_blank_on_both_sides_keep_their_place_and_change_no_total():
    plain, spaced = gw.score(CANDIDATES, FIRST), gw.score(["", *CANDIDATES], [" ", *FIRST])
    for name in plain:
        assert (spaced[name].score, spaced[name].lines) == (plain[name].score, [0, *plain[name].lines])


def test_a_file_as_windows_saves_it_scores_as_a_clean_one(tmp_path):
    text = unicodedata.normalize("NFD", "\r\n".join(CANDIDATES) + "\r\n\r\n")
    (tmp_path / "saved").write_bytes(text.encode("utf-16"))
    assert gw.score(tmp_path / "saved", write(tmp_path / "clean", FIRST)) == gw.score(CANDIDATES, FIRST)


def test_files_of_unequal_length_are_refused_by_name(tmp_path):
    files = [write(tmp_path / "whole", FIRST), write(tmp_path / "short", SECOND[:2])]
    with pytest.raises(gw.InputError, match=r"has 3 lines and .*short has 2"):
        gw.score([*CANDIDATES[:2], ""], files)


@pytest.mark.parametrize(
    ("candidates", "references", "options", "message"),
    [
        (CANDIDATES, [FIRST], {}, "3 candidates and 1 entries"),
        (CANDIDATES, FIRST[:2], {}, "3 candidates and 2 entries"),
        ("a cat", ["a cat"], {}, "put it in a list"),
        (["a cat"], "a cat", {}, "put it in a list"),
        ([], [], {}, "hold no text"),
        (["a"], [""], {}, "hold no text"),
        (["a"], [[]], {}, "candidate 1 has no reference"),
        ([["a", "cat"]], ["a cat"], {}, "got list"),
        (["a"], [math.nan], {}, "of type float"),
        ({"a", "b"}, ["a", "b"], {}, "of type set"),
        (["a"], ["a"], {"metrics": "rouge"}, "no metric 'rouge'"),
        (["a"], ["a"], {"metrics": []}, "choose from bleu"),
        (["a"], ["a"], {"lang": "en"}, "no option 'lang'"),
        (["a"], ["a"], {"language": "Chinese"}, "two-letter code"),
        (["a"], ["a"], {"bleu_tokenizer": "moses"}, "no tokenizer 'moses'"),
        (["a"], ["a"], {"layer": -1}, "layer is -1"),
        (["a"], ["a"], {"baseline": (1, 1, 1)}, "baseline is 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(candidates, references, options, message):
    with pytest.raises(gw.InputError, match=message):
        gw.score(candidates, references, **options)


@pytest.mark.parametrize(
    ("candidate", "reference", "tokenizer"),
    [
        ("我今天很喜欢吃苹果。", "我今天很喜欢吃香蕉。", "zh"),
        ("我用 iPhone 拍了很多照片。", "我用 iPhone 拍了很多视频。", "zh"),
        ("私はりんごが好きです。", "私はみかんが好きです。", "char"),
        ("ฉันชอบกินข้าวผัด", "ฉันชอบกินข้าวมัน", "char"),
        ("The sign on the door says 你好 now.", "The sign on the door says 你好 today.", "13a"),
    ],
)
def test_the_bleu_tokenizer_fits_the_references(candidate, reference, tokenizer):
    result = gw.score([candidate], [reference])["bleu"]
    assert f"|tok:{tokenizer}|" in result.signature
    assert result.score == sacrebleu.corpus_bleu([candidate], [[reference]], tokenize=tokenizer).score > 30


def test_a_named_language_or_tokenizer_overrides_the_choice():
    assert "tok:zh" in gw.score(["a"], ["a"], language="zh-TW")["bleu"].signature
    assert "tok:intl" in gw.score(["a"], ["苹果"], bleu_tokenizer="intl")["bleu"].signature


def test_english_and_german_captions_are_told_apart(data):
    for file, language in zip(dataset_pairs("multi30k:test"), ("en", "other"), strict=True):
        lines = list(read_lines(file))
        assert {language_of(lines[start : start + 10]) for start in range(0, 1000, 10)} == {language}


def test_lowercase_ignores_case_and_says_so():
    shouted = [text.upper() for text in FIRST]
    for name, result in gw.score(shouted, FIRST, lowercase=True).items():
        assert result.score == pytest.approx(100) and "case:lc" in result.signature
        assert gw.score(shouted, FIRST)[name].score < 20


@given(st.lists(st.tuples(st.text(), st.text()), max_size=5))
def test_any_texts_get_one_score_a_line_from_0_to_100(pairs):
    for result in gw.score(*zip(*pairs, ("a", "b"), strict=True)).values():
        assert len(result.lines) == len(pairs) + 1
        assert all(0 <= value <= 100 for value in (result.score, *result.lines))


def test_a_missing_library_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(gw.GatewrightError, match=r"\.\[metrics\]"):
        gw.score(["a"], ["a"], "bertscore")


def test_bleu_and_chrf_import_neither_torch_nor_transformers():
    code = "import sys, gatewright as gw; gw.score(['a'], ['a']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"sacrebleu", "torch", "transformers"}.intersection(modules) == {"sacrebleu"}
