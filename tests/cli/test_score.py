import json

import pytest
from metrics.checkpoints import PlainBleurt, write_bert

import gatewright as gw
from gatewright.cli.app import run

LINES = {
    "candidates": ["the cat sat on a mat", "", "a red bird chirps by the window"],
    "first": ["the cat sat on the mat", "a dog runs", "a bird chirps by the window"],
    "second": ["a cat sat on a mat", "the dog runs", "bird " * 600],
}


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, lines in LINES.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n")

    def command(arguments):
        capsys.readouterr()
        return run(["score", *arguments.split()]), *capsys.readouterr()

    return command


def test_prints_bleu_and_chrf_with_their_signatures(score):
    status, out, err = score("candidates first")
    results = gw.score(LINES["candidates"], LINES["first"]).values()
    assert (status, err) == (0, "")
    assert [line.split() for line in out.splitlines()] == [
        [label, f"{result.score:.2f}", result.signature]
        for label, result in zip(("BLEU", "chrF"), results, strict=True)
    ]


def test_per_line_prints_a_table_and_nothing_else(score):
    _, out, err = score("candidates first --per-line --metric chrf --metric BLEU")
    header, *rows = (line.split("\t") for line in out.splitlines())
    assert header == ["line", "chrf", "bleu"] and "nrefs:1" in err
    expected = gw.score(LINES["candidates"], LINES["first"])["bleu"].lines
    assert [float(row[2]) for row in rows] == pytest.approx(expected, abs=1e-4)


def test_json_holds_all_four_metrics_and_cut_lines_are_reported(score, tmp_path):
    for name in ("encoder", "judge"):
        (tmp_path / name).mkdir()
    write_bert(tmp_path / "encoder")
    PlainBleurt(tmp_path / "judge", "narrow")
    command = (
        "candidates first second --metric bertscore,bleurt,bleu,chrf --bertscore-model encoder --layer 2"
    )
    status, out, err = score(command + " --bleurt-model judge --json")
    found = json.loads(out)
    assert status == 0
    assert {name: set(figures) - {"score", "signature"} for name, figures in found.items()} == {
        "bertscore": {"precision", "recall", "cut"},
        "bleurt": {"cut"},
        "bleu": set(),
        "chrf": set(),
    }
    assert all("nrefs:2" in figures["signature"] for figures in found.values())
    assert 0 < found["bertscore"]["score"] < 1
    assert err.splitlines() == [
        f"Warning: 1 of 3 lines were cut to fit {n}." for n in ("BERTScore", "BLEURT")
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("candidates absent", "cannot read absent"),
        ("candidates short", "candidates has 3 lines and short has 1"),
        ("candidates first --metric rouge", "no metric 'rouge'"),
        ("candidates first --metric bleu,bleurt --bleurt-model ./absent", "no such folder"),
    ],
)
def test_a_mistake_gets_one_line_and_no_score(score, tmp_path, arguments, cause):
    (tmp_path / "short").write_text("a cat\n")
    status, out, err = score(arguments)
    assert (status, out) == (1, "")
    assert cause in err and err.count("\n") == 1
