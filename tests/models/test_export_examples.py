"""The examples, which see only an exported folder, against the library."""

import importlib
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import story, train

import gatewright as gw
from gatewright.models.export import export
from gatewright.models.export_parts import describe_tokenizer
from gatewright.text import TOKEN_KINDS, Text, TokenSettings, train_tokenizer

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXT = story(30) + "The café (open 1,200 days) isn't \u4e2d\u6587, is it?\n" * 3
FRAGMENTS = [*TEXT[-45:], "the", " cat", "  ", "\t", "\r\n", "<unk>", "e\u0301", "\ufeff", "\U0001f600", "Z"]


@pytest.fixture(scope="module", autouse=True)
def examples_on_the_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        yield


@cache
def tokenizers(kind, lowercase):
    tokenizer = train_tokenizer(Text.of(TEXT), TokenSettings(kind, lowercase=lowercase))
    description = json.loads(json.dumps(describe_tokenizer(tokenizer)))
    return tokenizer, importlib.import_module("onnx_tokens").Tokens(description)


def without_torch(script, *arguments, text=""):
    """What an example prints where neither torch nor gatewright can be imported."""
    code = (
        "import runpy, sys; sys.modules.update(torch=None, gatewright=None, onnx=None); "
        "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    command = [sys.executable, "-c", code, script, *arguments]
    return subprocess.check_output(command, cwd=EXAMPLES, input=text, encoding="utf-8")


@pytest.mark.parametrize("kind", TOKEN_KINDS)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join), st.booleans())
def test_the_description_is_enough_to_encode_and_decode(kind, text, lowercase):
    tokenizer, example = tokenizers(kind, lowercase)
    ids = example.ids(example.split(text))
    assert ids == tokenizer.encode(text).tolist()
    assert example.join(example.pieces[number] for number in ids) == tokenizer.decode(ids)


@pytest.mark.parametrize("kind", TOKEN_KINDS)
def test_greedy_text_equals_the_librarys(kind, tmp_path):
    model = train(tmp_path / "model", [TEXT], tokens=kind, lines=kind == "bpe", lr=0.03)
    export(tmp_path / "model", tmp_path / "out")
    generate = importlib.import_module("onnx_generate").generate
    for prompt in ("", "the ca", "the cat ", "the Zebra sees", "days)", "a hen\n"):
        assert generate(tmp_path / "out", prompt, 12, 0) == model.generate(prompt, length=12, temperature=0)


def test_generation_needs_neither_torch_nor_gatewright(tmp_path):
    model = train(tmp_path / "model")
    export(model, tmp_path / "out")
    printed = without_torch("onnx_generate.py", tmp_path / "out", "--prompt=the", "--temperature=0")
    assert printed == model.generate("the", temperature=0) + "\n"


def test_translation_equals_the_librarys_and_needs_neither_torch_nor_gatewright(tmp_path):
    pairs = [(line, " ".join(line.upper().split()[::-1]) + "É") for line in story(200).splitlines()]
    model = gw.train_translator(pairs, tmp_path / "model", hidden=16, embedding=16, steps=60, lr=0.02)
    export(tmp_path / "model", tmp_path / "out")
    lines = ["the cat sees a dog", "", "  the owl\tbites a hen ", "the zébra likes a fox"]
    printed = without_torch("onnx_translate.py", tmp_path / "out", text="\r\n".join(lines))
    assert printed.splitlines() == model.translate(lines, beam=1)
    assert "É" in printed
