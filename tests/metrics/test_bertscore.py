import json
import math
import shutil

import bert_score
import pytest
import torch
import transformers
from metrics.checkpoints import sentences, write_bert, write_roberta

import gatewright as gw
from gatewright.metrics import bertscore
from gatewright.metrics.bertscore_models import PUBLISHED
from gatewright.metrics.pretrained import Checkpoint
from gatewright.text import dataset_pairs, read_lines

# bert-score raises this when it reads a baseline.
pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")

CANDIDATES, REFERENCES = sentences(70, 1), sentences(70, 2)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    torch.manual_seed(0)
    folders = {name: tmp_path_factory.mktemp(name) for name in ("bert", "roberta")}
    write_bert(folders["bert"])
    write_roberta(folders["roberta"])
    return folders


@pytest.fixture
def oracle(monkeypatch):
    """bert-score, with the space before the text that it loses under transformers 5."""

    def encode(tokenizer, text):
        space = " " * ("Roberta" in type(tokenizer).__name__ and "XLM" not in type(tokenizer).__name__)
        return tokenizer.encode(space + text.strip(), max_length=tokenizer.model_max_length, truncation=True)

    def run(candidates, references, model, **options):
        # bert-score takes any path with "t5" in it for a T5 model, so it gets the shortest.
        if not isinstance(model, str):
            monkeypatch.chdir(model)
            model = "."
        found = bert_score.score(candidates, references, model, nthreads=0, device="cpu", **options)
        return torch.stack(found)

    monkeypatch.setattr(bert_score.utils, "sent_encode", encode)
    return run


def measure(candidates, references, model, layer=2, **options):
    options |= {"bertscore_model": model, "layer": layer}
    return gw.score(candidates, references, "bertscore", **options)["bertscore"]


def assert_agrees(result, expected):
    found = torch.tensor([result.line_precisions, result.line_recalls, result.lines])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    totals = [result.precision, result.recall, result.score]
    assert totals == pytest.approx(expected.mean(1).tolist(), abs=1e-5)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
@pytest.mark.parametrize(("layer", "idf"), [(0, False), (2, True), (3, False)])
def test_agrees_with_bert_score(models, oracle, kind, layer, idf):
    expected = oracle(CANDIDATES, REFERENCES, models[kind], num_layers=layer, idf=idf)
    assert_agrees(measure(CANDIDATES, REFERENCES, models[kind], layer, idf=idf), expected)


def test_the_hub_is_asked_only_while_the_download_is_not_whole(models, tmp_path, monkeypatch):
    folder = shutil.copytree(models["bert"], tmp_path / "snapshot")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda name, file: str(folder / file))
    read, asked = transformers.AutoConfig.from_pretrained, []

    def config(location, **options):
        if location == "someone/bert":
            asked.append(location)
            raise OSError("no network")
        return read(location, **options)

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", config)
    result = measure(CANDIDATES, REFERENCES, "someone/bert")
    assert result.lines == measure(CANDIDATES, REFERENCES, folder).lines
    assert "model:someone/bert@" in result.signature and not asked
    (folder / "model.safetensors").unlink()
    with pytest.raises(gw.GatewrightError, match=r"someone/bert \(no network\)"):
        measure(CANDIDATES, REFERENCES, "someone/bert")


def test_several_references_and_a_baseline_agree_with_bert_score(models, oracle, tmp_path, monkeypatch):
    monkeypatch.setattr(bertscore, "HELD_TOKENS", 200)
    references = [sentences(1 + seed % 3, seed) for seed in range(70)]
    table = tmp_path / "baseline.csv"
    table.write_text("LAYER,P,R,F\n0,0,0,0\n1,0,0,0\n2,0.5,0.6,0.55\n")
    options = {"idf": True, "rescale_with_baseline": True, "lang": "en", "baseline_path": table}
    expected = oracle(CANDIDATES, references, models["roberta"], num_layers=2, **options)
    result = measure(CANDIDATES, references, models["roberta"], idf=True, baseline=(0.5, 0.6, 0.55))
    assert_agrees(result, expected)
    assert "nrefs:var" in result.signature and "|layer:2|idf:yes|baseline:0.5,0.6,0.55|" in result.signature


@pytest.mark.parametrize("name", PUBLISHED)
def test_layers_and_baselines_are_the_published_ones(name):
    published = PUBLISHED[name]
    assert published.layer == bert_score.utils.model2layers[name]
    for language, baseline in published.baselines.items():
        rows = list(read_lines(f"{bert_score.__path__[0]}/rescale_baseline/{language}/{name}.tsv"))
        assert tuple(map(float, rows[published.layer + 1].split(",")[1:])) == baseline


def test_the_first_word_is_spelled_as_any_other(models):
    encoder = bertscore.Encoder(Checkpoint(models["roberta"], "BERTScore"), 1, torch.device("cpu"))
    cat = json.loads((models["roberta"] / "vocab.json").read_text("utf-8"))["Ġcat"]
    assert encoder.tokenize(["cat cat", ""]) == ({"cat cat": (0, cat, cat, 2), "": (0, 2)}, set())


@pytest.mark.parametrize("idf", [False, True])
def test_an_empty_text_scores_zero(models, idf):
    result = measure(["", "a cat", "a cat"], ["the dog", " ", "a cat"], models["roberta"], idf=idf)
    assert result.lines == result.line_precisions == result.line_recalls == pytest.approx([0, 0, 1])
    assert result.score == pytest.approx(1 / 3)


def test_idf_over_one_pair_is_defined(models):
    plain, weighted = (measure(["a cat"], ["a dog"], models["bert"], idf=idf) for idf in (False, True))
    assert weighted.recall == plain.recall
    assert math.isfinite(weighted.score) and weighted.precision != plain.precision
    assert measure(["a cat"], ["a cat"], models["bert"], idf=True).score == pytest.approx(1)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_long_texts_are_cut_and_counted(models, oracle, tmp_path, kind):
    candidates, references = ["cat " * 600, "a dog", "dog " * 510], ["a cat", "the bird " * 300, "a dog"]
    expected = oracle(candidates, references, models[kind], num_layers=2)
    # Without the tokenizer's settings, the limit must come from the model's positions.
    folder = shutil.copytree(models[kind], tmp_path / kind, ignore=shutil.ignore_patterns("tokenizer_*"))
    result = measure(candidates, references, folder)
    assert result.cut == 2
    assert_agrees(result, expected)


def test_lowercase_ignores_case(models):
    assert measure(["A Cat"], ["a cat"], models["roberta"]).score < 0.99
    assert measure(["A Cat"], ["a cat"], models["roberta"], lowercase=True).score == pytest.approx(1)


def test_the_signature_follows_the_weights(models, tmp_path):
    name = models["roberta"].name
    copy = shutil.copytree(models["roberta"], tmp_path / "copy" / name)
    other = shutil.copytree(models["bert"], tmp_path / "other" / name)
    signatures = [measure(["a"], ["a"], folder).signature for folder in (models["roberta"], copy, other)]
    assert signatures[0] == signatures[1] != signatures[2]


@pytest.mark.parametrize(
    ("reference", "model"),
    [
        ("a cat", "roberta-large"),
        ("我喜欢吃苹果。", "bert-base-chinese"),
        ("私はりんごが好きです。", "bert-base-multilingual-cased"),
        ("Ein Mädchen läuft über die Straße.", "bert-base-multilingual-cased"),
    ],
)
def test_the_default_model_fits_the_references(monkeypatch, reference, model):
    def stop(location, metric):
        raise LookupError(location)

    monkeypatch.setattr(bertscore, "Checkpoint", stop)
    with pytest.raises(LookupError, match=f"^{model}$"):
        gw.score(["a"], [reference], "bertscore")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": None}, "choose one with --layer"),
        ({"layer": 4}, "--layer 0 to 3"),
        ({"rescale": True}, "no baseline is known"),
        ({"device": "abacus"}, "'abacus' cannot be used"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(models, options, message):
    with pytest.raises(gw.InputError, match=message):
        measure(["a"], ["a"], models["bert"], **options)


def test_rescaling_never_borrows_the_baseline_of_another_language():
    with pytest.raises(gw.InputError, match="--language"):
        gw.score(["a"], ["Ein Mädchen läuft."], "bertscore", rescale=True)


def test_a_models_own_code_never_runs(models, tmp_path):
    folder = shutil.copytree(models["bert"], tmp_path / "custom")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    (folder / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    with pytest.raises(gw.GatewrightError, match="custom code"):
        measure(["a"], ["a"], folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_roberta_large_has_the_pinned_ids():
    encoder = bertscore.Encoder(Checkpoint("roberta-large", "BERTScore"), 0, torch.device("cpu"))
    assert encoder.tokenize(["Hello world"])[0] == {"Hello world": (0, 20920, 232, 2)}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_real_models_agree_with_bert_score(data, oracle, name):
    language = "zh" if "chinese" in name else "de" if "de" in PUBLISHED[name].baselines else "en"
    if language == "zh":
        lines = [
            "我喜欢吃苹果。",
            "他每天早上跑步。",
            "今天天气很好。",
            "我不喜欢吃香蕉。",
            "她每天晚上看书。",
            "明天会下雨。",
        ]
    else:
        lines = list(read_lines(dataset_pairs("multi30k:test")[language == "de"]))[:40]
    candidates, references = lines[: len(lines) // 2], lines[len(lines) // 2 :]
    for extras in (False, True):
        expected = oracle(
            candidates, references, name, idf=extras, rescale_with_baseline=extras, lang=language
        )
        result = measure(candidates, references, name, None, idf=extras, rescale=extras, language=language)
        assert_agrees(result, expected)
