"""Several ranks on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import tiny_models
import tiny_translators
import torch
from safetensors.torch import load_file
from tiny_models import assert_same_weights, stop_at, story

import gatewright as gw
from gatewright.cli.app import run
from gatewright.training.team import own_team

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(Path(tiny_models.__file__).parent),
}
EXACT = {"dropout": 0.0, "device": "cpu"}
NOISY = {
    "dropout": 0.3,
    "tokens": "whitespace",
    "softmax_samples": 3,
    "softmax_head": 2,
    "average": 0.8,
    "device": "cpu",
}
IDLE_CELL = tiny_models.CELL_FILE.replace(
    "self.gain = gain", "self.gain, self.idle = gain, torch.nn.Linear(2, 2)"
)


def flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextmanager
def started(*arguments, **options):
    options = {"env": os.environ | LOOPBACK, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def torchrun(*arguments, ranks=2, **options):
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nproc-per-node={ranks}"]
    return started("-m", "torch.distributed.run", *place, *arguments, **options)


def finish(process):
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out, err


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def assert_close(first, second):
    weights = (load_file(folder / "weights.safetensors") for folder in (first, second))
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-4)


@pytest.fixture
def train(tmp_path):
    """The arguments of a command that trains into `tmp_path / "two"`."""
    (tmp_path / "text.txt").write_text(story())
    return ["train", str(tmp_path / "text.txt"), "-o", str(tmp_path / "two"), *flags(tiny_models.TINY)]


def test_two_ranks_under_torchrun_end_with_the_weights_of_one_process(tmp_path, train):
    train += flags(EXACT | {"steps": 20, "batch": 5})
    assert run([*train, "-o", str(tmp_path / "one"), "-q"]) == 0
    with torchrun("-m", "gatewright", *train, "--json") as job:
        out, err = finish(job)
    assert_close(tmp_path / "one", tmp_path / "two")
    alone, together = json.loads((tmp_path / "one" / "run.json").read_text()), json.loads(out)
    assert together["ranks"] == 2 and together["best"]["tokens"] == alone["best"]["tokens"]
    assert together["best"]["loss"] == pytest.approx(alone["best"]["loss"], rel=1e-4)
    assert err.count("Plan: ") == 1 and "Warning" not in err


def exact_runs(home):
    """Runs whose result does not depend on the number of ranks."""
    (home / "idle.py").write_text(IDLE_CELL)
    words = {"tokens": "whitespace", "batch": 3, "unroll": 2}
    for name, settings in {
        "lazy": words | {"sparse": True},
        "tied": words | {"tied": True, "lines": True, "layers": 2, "plateau": True, "validations": 5},
        "idle": {"cell": f"{home}/idle.py:Mine", "optimizer": "sgd", "weight_decay": 0.1, "one_hot": True},
    }.items():
        tiny_models.train(home / name, **EXACT | settings)
    for name, batch in [("pairs", 7), ("single-pairs", 1)]:
        tiny_translators.train(home / name, batch=batch, steps=8, optimizer="sgd", lr=0.1, **EXACT)
    gw.train(
        [story(seed=1)], home / "tuned", start_from=home / "lazy", steps=5, batch=4, sample_length=3, **EXACT
    )


def as_a_rank(home):
    """Each rank has a folder of its own, as on machines that share no disk."""
    team = own_team()
    (home := home / str(team.rank)).mkdir()
    exact_runs(home)
    runs = [
        ("text", tiny_models.train, NOISY),
        ("translator", tiny_translators.train, {"dropout": 0.3, "device": "cpu"}),
    ]
    for name, train, settings in runs:
        train(home / f"whole-{name}", **settings)
        with pytest.raises(KeyboardInterrupt, match="Saved at step 7"):
            train(home / f"parts-{name}", callback=stop_at(7), **settings)
        for _ in range(2):  # the second finds it finished
            model = train(home / f"parts-{name}", resume=True, **settings)
            first, *others = team.gather(model.network.state_dict())
            torch.testing.assert_close(others, [first] * len(others), rtol=0, atol=0)
    with pytest.raises(KeyboardInterrupt):
        tiny_models.train(home / "handed-over", callback=stop_at(5), **EXACT)
    with pytest.raises(gw.InputError, match="ranks differ"):
        tiny_models.train(home / "mixed", [story(seed=team.rank)], **EXACT)
    gw.train([story()], home / "widened", steps=1, unroll=256, hidden=16, sample_length=0, **EXACT)
    with pytest.raises(gw.InputError, match="cannot feed"):
        tiny_models.train(home / "starved", batch=1, **EXACT)
    with pytest.raises(gw.DivergedError):
        tiny_models.train(home / "diverged", cell="indrnn", optimizer="sgd", lr=1e6, clip=0, **EXACT)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_without_a_shared_disk_match_one_process_and_resume_exactly(tmp_path, ranks):
    with torchrun(__file__, tmp_path, ranks=ranks) as job:
        finish(job)
    team = tmp_path / "0"
    assert not any(path.is_dir() for path in (tmp_path / "1").iterdir())
    (alone := tmp_path / "alone").mkdir()
    exact_runs(alone)
    for folder in filter(Path.is_dir, alone.iterdir()):
        assert_close(folder, team / folder.name)
    for name in ("text", "translator"):
        assert_same_weights(team / f"whole-{name}", team / f"parts-{name}")
    tiny_models.train(team / "handed-over", resume=True, **EXACT)
    tiny_models.train(alone / "unbroken", **EXACT)
    assert_close(alone / "unbroken", team / "handed-over")


@pytest.mark.slow
def test_all_ranks_follow_one_revised_plan_under_a_time_budget(tmp_path):
    (tmp_path / "pairs.tsv").write_text(
        "".join(f"{a}\t{b}\n" for a, b in tiny_translators.pairs(20_000)), "utf-8"
    )
    train = ["-m", "gatewright", "train-translator", "pairs.tsv", "--device=cpu"]
    with torchrun(*train, "-o", "timed", "--minutes=0.3", *flags(tiny_translators.TINY), cwd=tmp_path) as job:
        finish(job)
    assert json.loads((tmp_path / "timed" / "settings.json").read_text())["revisions"]
    with torchrun(*train, "-o", "again", "--settings=timed/settings.json", cwd=tmp_path) as job:
        finish(job)
    assert_same_weights(tmp_path / "timed", tmp_path / "again")


@pytest.mark.slow
def test_a_killed_rank_ends_the_job_and_ctrl_c_saves_it(tmp_path, train):
    train = ["-m", "gatewright", *train, *flags(NOISY | {"steps": 240, "validations": 12})]
    with torchrun(*train, "-o", tmp_path / "whole") as job:
        finish(job)
    # Started without torchrun, which would end the survivor itself.
    place = os.environ | LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": "2"}
    for victim in (1, 0):
        place["MASTER_PORT"] = free_port()
        (tmp_path / "two" / "run.json").unlink(missing_ok=True)
        with (
            started(*train, "--resume", env=place | {"RANK": str(victim)}) as killed,
            started(*train, "--resume", env=place | {"RANK": str(1 - victim)}) as survivor,
        ):
            wait_for(tmp_path / "two" / "run.json", killed)
            killed.kill()
            err = survivor.communicate(timeout=120)[1]
        assert survivor.returncode == 1 and "Another rank has stopped" in err and "Traceback" not in err
        assert gw.load(tmp_path / "two")
    for ending in ("kill", "Ctrl-C"):
        (tmp_path / "two" / "run.json").unlink()
        with torchrun(*train, "--resume") as job:
            wait_for(tmp_path / "two" / "run.json", job)
            if ending == "kill":
                ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
                os.kill(int(ranks[-1]), signal.SIGKILL)
            else:
                job.send_signal(signal.SIGINT)
            err = job.communicate(timeout=120)[1]
        assert job.returncode != 0 and err.count("repeat the command with --resume") == (ending == "Ctrl-C")
    with torchrun(*train, "--resume") as job:
        assert "Resuming after step" in finish(job)[1]
    assert_same_weights(tmp_path / "whole", tmp_path / "two")


if __name__ == "__main__":
    as_a_rank(Path(sys.argv[1]))
