import shutil

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from metrics.checkpoints import PlainBleurt, sentences, write_bert, write_roberta

import gatewright as gw
from gatewright.metrics.bleurt import trim


@pytest.fixture(scope="module", params=["narrow", "wide", "bert"])
def plain(request, tmp_path_factory):
    torch.manual_seed(0)
    return PlainBleurt(tmp_path_factory.mktemp(request.param), request.param)


def measure(candidates, references, model):
    return gw.score(candidates, references, "bleurt", bleurt_model=model)["bleurt"]


def test_agrees_with_a_plain_implementation(plain):
    candidates = [*sentences(30, 1), "", "a cat"]
    references = [*(sentences(1 + seed % 2, seed) for seed in range(31)), [""]]
    expected = [
        max(plain.score(reference, candidate) for reference in group)
        for candidate, group in zip(candidates, references, strict=True)
    ]
    result = measure(candidates, references, plain.folder)
    assert max(expected) - min(expected) > 0.01
    assert result.lines == pytest.approx(expected, abs=1e-5)
    assert result.score == pytest.approx(sum(expected) / len(expected), abs=1e-5)
    assert result.cut == 0 and f"model:{plain.folder.name}@" in result.signature


@pytest.mark.parametrize(("name", "limit"), [("bleurt-512", 512), ("bleurt-128", 128)])
def test_long_pairs_are_trimmed_and_counted(plain, tmp_path, name, limit):
    long = " ".join(sentences(80, 3))
    candidates, references = [long, "a cat", long, "a"], ["a dog", long, "the " + long, "a"]
    result = measure(candidates, references, shutil.copytree(plain.folder, tmp_path / name))
    expected = [plain.score(*pair, limit) for pair in zip(references, candidates, strict=True)]
    assert result.lines == pytest.approx(expected, abs=1e-5)
    assert result.cut == 3


@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 30))
def test_the_longer_side_is_trimmed_first(first, second, room):
    reference, candidate = list(range(first)), list(range(second))
    found = trim(reference[:], candidate[:], room)
    while len(reference) + len(candidate) > room:
        (reference if len(reference) > len(candidate) else candidate).pop()
    assert found == (reference, candidate)


@pytest.mark.parametrize(
    "lost", ["config.json", "*model.[bs]*", "[sv][po]*"], ids=["config", "weights", "vocabulary"]
)
@pytest.mark.parametrize("emptied", [False, True])
def test_a_checkpoint_with_a_missing_or_empty_file_is_refused(plain, tmp_path, lost, emptied):
    folder = shutil.copytree(plain.folder, tmp_path / "damaged")
    (file,) = folder.glob(lost)
    file.write_bytes(b"") if emptied else file.unlink()
    with pytest.raises(gw.GatewrightError, match=r"^cannot load the BLEURT model [^\n]*$"):
        measure(["a"], ["a"], folder)


@pytest.mark.parametrize(("write", "cause"), [(write_bert, "classifier"), (write_roberta, "type is roberta")])
def test_another_model_never_passes_for_bleurt(tmp_path, write, cause):
    write(tmp_path)
    with pytest.raises(gw.GatewrightError, match=cause):
        measure(["a"], ["a"], tmp_path)


def test_a_reranker_of_the_same_shape_is_refused_by_its_name():
    with pytest.raises(gw.GatewrightError, match="not a BLEURT checkpoint"):
        measure(["a"], ["a"], "cross-encoder/ms-marco-MiniLM-L6-v2")


def test_the_default_is_bleurt_20_and_a_failed_download_gives_its_cause(monkeypatch):
    def refuse(name):
        raise OSError("Check your connection.") from ConnectionError("403 Forbidden.\nMore words.")

    monkeypatch.setattr(transformers.PretrainedConfig, "get_config_dict", refuse)
    with pytest.raises(gw.GatewrightError, match=r"lucadiliello/BLEURT-20 \(403 Forbidden\)"):
        gw.score(["a"], ["a"], "bleu,bleurt")


@pytest.mark.slow
def test_bleurt_20_d12_gives_the_published_values():
    name = "lucadiliello/BLEURT-20-D12"
    try:
        transformers.PretrainedConfig.get_config_dict(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    bird = "a bird chirps by the window"
    result = measure([bird, "this looks like a random sentence"], [bird, "this is a random sentence"], name)
    assert result.lines == pytest.approx([0.9604414, 0.8080050], abs=1e-4)
