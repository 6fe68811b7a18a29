import io
import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from tiny_models import assert_same_weights
from tiny_translators import TINY, pairs

import gatewright as gw
from gatewright.cli.app import run

MODELS = Path(__file__).parents[1] / "models"
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in (TINY | {"steps": 4}).items()]
SOURCE, TARGET = "The owl sees a cow.", "Die Eule sieht eine Kuh."


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MODELS / "format-1-translator", "model")
    shutil.copytree(MODELS / "format-1", "language")
    for name, side in zip(("a.en", "a.de"), zip(*pairs(40), strict=True), strict=True):
        Path(name).write_text("\n".join(side) + "\n", "utf-8")
    Path("a.tsv").write_text("de\ten\n" + "".join(f"{de}\t{en}\n" for en, de in pairs(40)), "utf-8")

    def command(line, *more, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return run([*line.split(), *more]), *capsys.readouterr()

    return command


def test_aligned_files_and_a_table_train_the_same_translator(command):
    status, out, err = command("train-translator a.en a.de --valid a.en --valid a.de -o one", *FLAGS)
    assert status == 0 and "Next: gatewright translate one" in out and "Kept 40 pairs" in err
    status, out, err = command("train-translator a.tsv --valid a.tsv --columns en,de -o two --json", *FLAGS)
    assert "bleu" in json.loads(out)["best"]["validation"] and "under the header 'en' and 'de'" in err
    assert_same_weights(Path("one"), Path("two"))


def test_a_file_and_standard_input_give_a_line_for_each_line(command):
    text = "\ufeff\nThe owl\rsees a cow.\r\n  \nThe owl\u2028sees a cow.\n\n"
    Path("in.txt").write_bytes(text.encode())
    expected = (0, f"\n{TARGET}\n\n{TARGET}\n\n", "")
    assert command("translate model in.txt") == command("translate model", stdin=text) == expected
    assert command("translate model -") == (0, "", "")


def test_n_best_lists_have_their_line_and_score(command):
    _, out, _ = command("translate model --n-best 2", stdin=f"\n{SOURCE}")
    rows = [line.split("\t") for line in out.splitlines()]
    assert [row[0] for row in rows] == ["1", "2", "2"] and rows[1][2] == TARGET
    _, out, _ = command("translate model --n-best 2 --json", stdin=SOURCE)
    listed = json.loads(out)["translations"]
    assert [[f"{each['score']:.4f}", each["text"]] for each in listed] == [row[1:] for row in rows[1:]]
    assert listed[0]["score"] == gw.load("model").translations(SOURCE, n_best=2)[0][0].score


def test_the_attention_is_drawn(command):
    assert command("translate model --attention a.svg", stdin=f"\n{SOURCE}")[0] == 0
    assert {"owl", "Eule"} <= {text.text for text in ElementTree.parse("a.svg").findall("{*}text")}


def test_unknown_words_and_cut_results_are_reported(command, monkeypatch):
    limit = "gatewright.models.translator_network.TranslatorArchitecture.output_limit"
    monkeypatch.setattr(limit, lambda self, tokens: 2)
    _, out, err = command("translate model", stdin="The owl sees a zebra.")
    assert out == "Die Eule\n" and "does not know 1 of" in err and "cut at the length limit: line 1" in err


def test_evaluate_agrees_with_translate_and_score(command):
    Path("out.de").write_text(command("translate model a.en --beam 2")[1], "utf-8")
    for flags in ([], ["--json", "--lowercase"]):
        expected = command("score out.de a.de", *flags)[1]
        assert command("evaluate model a.en a.de --beam 2", *flags)[1] == expected
        assert command("evaluate model a.tsv --columns 2,1 --beam 2", *flags)[1] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train-translator a.en a.tsv -o new", "a.tsv is a table"),
        ("train-translator a.en a.de --valid a.en a.de -o new", "--valid"),
        ("train-translator missing.tsv -o new", "missing.tsv"),
        ("train-translator a.en -o new", "a.en"),
        ("train-translator a.tsv -o model", "holds a model"),
        ("train-translator a.tsv -o new --start-from language", "holds a language model"),
        ("translate language", "holds a language model"),
        ("generate model", "holds a translator"),
        ("translate model missing.txt", "missing.txt"),
        ("translate model --n-best 6", "--beam 5"),
        ("translate model --beam 0", "--beam"),
        ("translate model a.en --attention a.en", ".svg"),
        ("evaluate model a.tsv --per-token", "--per-token does not apply"),
        ("evaluate model a.en a.de --columns 2,1", "--columns"),
        ("evaluate language a.en --beam 2", "--beam does not apply"),
    ],
)
def test_a_mistake_gets_one_line(command, line, message):
    status, out, err = command(line)
    assert (status, out, len(err.splitlines())) == (1, "", 1) and message in err
    assert not Path("new").exists()
