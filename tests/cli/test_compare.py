import json
import shlex

import pytest
from tiny_models import TINY, story

from gatewright.cli.app import run
from gatewright.cli.study_progress import StudyDisplay
from gatewright.study import runner
from gatewright.study.events import TrialEnded

FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
QUICK = ["--steps=3", "--seeds=1", "--lr=0.01", "--hidden=16", "--validations=1", "--json"]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my text.txt").write_text(story())
    return lambda *arguments: (run(["compare", *arguments]), *capsys.readouterr())


@pytest.fixture
def without_the_report(monkeypatch):
    monkeypatch.setattr(runner, "render", lambda results: {})


def test_a_study_tells_its_time_first_and_its_command_repeats_it(command, tmp_path):
    cells = "lstm, elstm(activation=relu, cap=1)"
    status, out, err = command(
        "my text.txt", "--cells", cells, "--seeds=2", "--minutes=0.0003", "-o", "a", *FLAGS
    )
    assert status == 0 and err.index("10 trials. Estimated time") < err.index("[1/10] lstm, search")
    assert "\nelstm(activation=relu, cap=1) " in out and out.endswith(
        f"Report: {tmp_path.joinpath('a', 'report.html').relative_to(tmp_path)}\n"
    )
    assert {"report.html", "results.json", "results.csv", "results.tex"} <= {
        p.name for p in tmp_path.glob("a/*")
    }
    first = json.loads((tmp_path / "a" / "results.json").read_text())
    assert first["verdict"] in out
    status, out, err = command(*shlex.split(first["command"])[2:], "--json", "-q")
    assert (status, err) == (0, "")
    assert [cell["values"] for cell in json.loads(out)["cells"]] == [
        cell["values"] for cell in first["cells"]
    ]


def test_pairs_come_as_two_files(command, tmp_path, without_the_report):
    (tmp_path / "upper.txt").write_text(story().upper())
    options = [
        "--cells=lstm,gru",
        "--tokens=word",
        "--embedding=16",
        "--encoder-blocks=1",
        "--decoder-blocks=1",
    ]
    status, out, _ = command("--pairs", "my text.txt", "upper.txt", *options, *QUICK, "-o", "a")
    first = json.loads(out)
    assert (status, first["measure"]) == (0, "bleu")
    again = json.loads(command(*shlex.split(first["command"])[2:], "--json")[1])
    assert [t["validation_loss"] for t in again["trials"]] == [t["validation_loss"] for t in first["trials"]]


def test_ctrl_c_says_how_to_go_on(command, monkeypatch, without_the_report):
    def stop(self, event):
        if isinstance(event, TrialEnded):
            raise KeyboardInterrupt

    arguments = "--task=copy", "--length=2", "--cells=lstm,gru", "-o", "a", *QUICK
    with monkeypatch.context() as patch:
        patch.setattr(StudyDisplay, "__call__", stop)
        status, out, err = command(*arguments)
    assert (status, out) == (130, "") and "run it again" in err
    status, out, err = command(*arguments, "--resume")
    assert "2 trials, of which 1 had ended" in err and 0 <= json.loads(out)["cells"][1]["accuracy"] <= 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--cells lstm,gru", "learns from one thing"),
        ("TEXT --task copy --cells lstm,gru", "learns from one thing"),
        ("none.txt --cells lstm,gru", "no file or folder"),
        ("TEXT --cells lstm", "needs 2 to"),
        ("TEXT --cells lstm,lstm", "twice"),
        ("TEXT --cells lstm,gur", "Did you mean gru"),
        ("TEXT --cells lstm,elstm(cap=1", "Cannot read the cell"),
        ("TEXT --cells lstm,gru --seeds 0", "seeds cannot be 0"),
        ("TEXT --cells lstm,gru --level 5", "level cannot be"),
        ("TEXT --cells lstm,gru --match size", "parameters, width"),
        ("TEXT --cells lstm,gru --rates fast", "Cannot read the rates"),
        ("TEXT --cells lstm,gru --rates nan", "numbers above 0"),
        ("TEXT --cells lstm,gru --rates 0.1 --lr 0.1", "one of the two"),
        ("TEXT --cells lstm,gru --metric rouge", "no metric 'rouge'"),
        ("TEXT --cells lstm,gru --length 5", "adding and copy"),
        ("TEXT --cells lstm,gru --heads 2", "no setting called 'heads'"),
        ("TEXT --cells lstm,gru --resume --overwrite", "one of the two"),
        ("TEXT --cells lstm,gru --jobs 0", "jobs cannot be 0"),
        ("TEXT --cells lstm,gru --threads 0", "threads cannot be 0"),
        ("TEXT --cells lstm,gru --scheduler=", "address is empty"),
        ("TEXT --cells lstm,gru --jobs 2 --scheduler 127.0.0.1:1", "one of the two"),
        ("TEXT --cells lstm,gru --device abacus", "cannot be used here"),
        ("--pairs a b c --cells lstm,gru", "third file"),
        ("--task sorting --cells lstm,gru", "adding or copy"),
        ("--task copy --cells lstm,gru --length 99999", "--length"),
        ("--task copy --cells lstm,gru --tokens word", "is for text"),
        ("--task copy --cells lstm,gru --test TEXT", "brings its own"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(command, tmp_path, arguments, cause):
    words = ["my text.txt" if word == "TEXT" else word for word in arguments.split()]
    status, out, err = command(*words, "-o", "a", "-q")
    assert (status, out, err.count("\n")) == (1, "", 1) and cause in err
    assert not (tmp_path / "a").exists()
