import json
import shlex
from dataclasses import replace

import pytest
from tiny_models import TINY, story

from gatewright.cli.app import run
from gatewright.study import runner
from gatewright.study.problems.text import Continuations, TextProblem
from gatewright.study.published import PAPERS
from gatewright.text import Text


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """The paper on ELSTM has two parts here: its first, twice, with a tiny model and text."""
    texts = [Text.of(story()[start:]) for start in range(3)]
    part = replace(
        PAPERS["elstm"].parts["small"],
        problem=lambda quick: TextProblem(*texts, Continuations(count=0)),
        settings=TINY | {"epochs": 1, "lr": 0.01, "validations": 1},
        quick_steps=2,
    )
    parts = {"small": part, "extra": replace(part, usual=False)}
    monkeypatch.setitem(PAPERS, "elstm", replace(PAPERS["elstm"], parts=parts))
    monkeypatch.setattr(runner, "render", lambda results: {})
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (run(["reproduce", *arguments]), *capsys.readouterr())


def test_parts_gather_in_one_report_and_each_names_the_command_that_repeats_it(command, tmp_path):
    status, out, err = command("elstm", "-o", "a")
    assert status == 0 and err.startswith("The journal retracted") and "115.91" in out
    assert (
        "say nothing of the paper" not in out and "--part extra" in (tmp_path / "a/report.html").read_text()
    )
    status, out, err = command("elstm", "-o", "a", "--part=extra", "--quick", "--seeds=2", "--json", "-q")
    both = json.loads(out)
    assert (status, err) == (0, "") and both == json.loads((tmp_path / "a/results.json").read_text())
    assert list(both["parts"]) == ["small", "extra"] and (tmp_path / "a/extra-perplexity.svg").exists()
    assert both["parts"]["extra"]["basis"].startswith(
        "2 seeds of 2 steps. That is not this part's own budget"
    )
    again = json.loads(command(*shlex.split(both["parts"]["extra"]["command"])[2:], "--json")[1])
    assert again["claims"][1:] == [claim for claim in both["claims"] if claim["part"] == "extra"]


def test_a_run_goes_on_where_it_stopped_and_another_budget_does_not_replace_it(command, tmp_path):
    command("elstm", "-o", "a", "--quick")
    (tmp_path / "a/small/trials/cell2-seed0.json").unlink()
    status, _, err = command("elstm", "-o", "a", "--steps=3")
    assert status == 1 and "--overwrite" in err
    status, _, err = command("elstm", "-o", "a", "--quick", "--jobs=0")
    assert status == 1 and "jobs" in err
    status, _, err = command("elstm", "-o", "a", "--quick")
    assert status == 0 and "3 trials, of which 2 had ended" in err
    status, _, err = command("coupled", "-o", "a", "--part=speed", "--overwrite")
    assert status == 1 and "something other than coupled" in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["lstm"], "Choose from text-generation, elstm, coupled"),
        (["elstm", "--part=small,huge"], "no part 'huge'"),
        (["elstm", "--part=,"], "no part ''"),
        (["elstm", "--seeds=0"], "seeds"),
        (["elstm", "--steps=0", "--quick"], "steps"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(command, tmp_path, arguments, words):
    status, out, err = command(*arguments, "-o", "a", "-q")
    assert (status, out, err.count("\n")) == (1, "", 1) and words in err
    assert not (tmp_path / "a").exists()


def test_a_folder_with_other_files_is_left_alone(command, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert command("elstm", "-o", ".", "--overwrite")[0] == 1
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.html", "mine")]


def test_the_help_names_every_part_and_the_retraction(capsys):
    assert run(["reproduce", "--help"]) == 0
    text = capsys.readouterr().out
    assert "retracted" in text and all(part in text for paper in PAPERS.values() for part in paper.parts)
