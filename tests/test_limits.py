"""One past each figure of docs/limits.md is refused, by a message that has the figure."""

import io
import re
from pathlib import Path

import pytest

import gatewright as gw
from gatewright import text as texts
from gatewright.compiler.graph import MOST_NODES
from gatewright.decoding import generate_text
from gatewright.decoding.settings import GenerationSettings
from gatewright.models.limits import MOST_TENSORS, MOST_WEIGHTS
from gatewright.text.tokens.characters import CharTokenizer

HERE = Path(__file__).parent
ROWS = re.findall(r"^\| ([^|]+) \| ([\d,]+) \|$", (HERE.parent / "docs/limits.md").read_text("utf-8"), re.M)
STATED = {label: int(figure.replace(",", "")) for label, figure in ROWS}


def model():
    return gw.load(HERE / "models/format-1")


def translator():
    return gw.load(HERE / "models/format-1-translator")


def setting(name, train=gw.train):
    """The text does not exist, so the refusal comes before any is read."""
    return lambda size: train("absent.txt", "out", **{name: size})


def many_samples(size):
    tokenizer = CharTokenizer(["\n", "<unk>", *map(chr, range(0x10000, 0x10000 + 199_998))])
    generate_text(None, tokenizer, "", GenerationSettings(samples=-(-size // len(tokenizer))))


def many_words(size):
    text = texts.Text.of(" ".join(map(str, range(size - 2))))
    texts.train_tokenizer(text, texts.TokenSettings("whitespace"))


ATTEMPTS = {
    "Characters in an item": lambda size: list(texts.read_lines(io.BytesIO(b"x" * size))),
    "Characters in a text to score": lambda size: gw.score(["x" * size], ["x"]),
    "Characters in a line to translate": lambda size: translator().translate("x" * size),
    "Tokens in a line to translate": lambda size: translator().translate("a " * size),
    "`--max-length`": setting("max_length", gw.train_translator),
    "Different tokens": many_words,
    "`--vocabulary`": setting("vocabulary"),
    "Characters in a prompt": lambda size: model().generate("x" * size),
    "`--length` times": lambda size: model().generate(length=-(-size // 100), samples=100),
    "`--length`": lambda size: model().generate(length=size),
    "`--samples`": lambda size: model().generate(samples=size),
    "`--beam`": lambda size: translator().translate("a", beam=size),
    "The vocabulary times": many_samples,
    "`--no-repeat`": lambda size: model().generate(no_repeat=size),
    "`--cache`": lambda size: model().evaluate("absent.txt", cache=size),
    "`--hidden`": setting("hidden"),
    "`--embedding`": setting("embedding"),
    "`--layers`": setting("layers"),
    "`--batch`": setting("batch"),
}
# Too large to reach in a test.
CONSTANTS = {"Weights": MOST_WEIGHTS, "Tensors": MOST_TENSORS, "Operations": MOST_NODES}


@pytest.mark.parametrize(("label", "limit"), STATED.items())
def test_a_stated_limit_holds(label, limit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = next(name for name in ATTEMPTS | CONSTANTS if label.startswith(name))
    if name in CONSTANTS:
        assert CONSTANTS[name] == limit
    else:
        with pytest.raises(gw.InputError, match=f"{limit:,}"):
            ATTEMPTS[name](limit + 1)


def test_every_limit_is_stated():
    assert len(STATED) == len(ATTEMPTS | CONSTANTS)
