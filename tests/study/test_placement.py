import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from dask_cluster import Cluster, wait_until
from tiny_models import CELL_FILE, TINY, story

import gatewright as gw
from gatewright.study import Tensors, Variant, cluster, compare, read_results, runner
from gatewright.study.events import Planned, TrialEnded
from gatewright.study.placement import Placement
from gatewright.training.events import Interrupted, Note

pytest.importorskip("distributed")

SMALL = TINY | {"cells": "lstm,gru", "steps": 12, "seeds": 2, "lr": 0.03, "dropout": 0.2, "threads": 1}
TASK = {"task": "adding", "length": 4, "cells": "elman,gru", "hidden": 8, "lr": 0.01, "threads": 1}
ENDLESS = Variant("elman", "endless", {"steps": 10**8})
SCRIPT = """
import torch
import gatewright as gw
from gatewright.study import Tensors
from helper import squash

class Mine(gw.Cell):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.w = torch.nn.Linear(input_size + hidden_size, hidden_size)

    def forward(self, x, h):
        return (squash(self.w(torch.cat([x, h], -1))),)

x = torch.randn(100, 3, 1)
task = Tensors((x, x[:, 0]), loss=lambda prediction, target: squash(prediction - target).abs().mean())
options = dict(task=task, cells=["elman", Mine], hidden=8, steps=9, seeds=2, lr=0.05, threads=1)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The client's folder, which no worker can read."""
    monkeypatch.setattr(runner, "render", lambda results: {})
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    return home


@pytest.fixture
def dask(tmp_path, home):
    with Cluster(tmp_path / "cluster", home) as started:
        yield started


@pytest.fixture
def script(home, monkeypatch):
    (home / "helper.py").write_text("def squash(x):\n    return x.tanh()\n")
    (home / "script.py").write_text(SCRIPT)
    monkeypatch.syspath_prepend(home)
    yield home / "script.py"
    sys.modules.pop("helper", None)


def figures(results):
    """All but the times."""
    return [
        replace(trial, seconds=0, curve=[replace(point, seconds=0) for point in trial.curve])
        for trial in results.outcomes
    ]


def once(kind, action):
    """A callback that acts at the first event of a kind."""
    pending = [action]
    return lambda event: isinstance(event, kind) and pending and pending.pop()()


def ended(home):
    return sorted(path.stem for path in home.glob("out/trials/*.json"))


def trial_processes(parent):
    return [
        child for child in psutil.Process(parent).children() if "LokyProcess" in " ".join(child.cmdline())
    ]


def test_two_workers_without_the_clients_files_give_the_results_of_a_serial_run(dask, home):
    dask.add_workers(2)
    (home / "text.txt").write_text(story())
    (home / "mine.py").write_text(CELL_FILE.replace("pathlib.Path", "# "))
    options = SMALL | {"cells": "elman,mine.py:Mine(gain=0.5)"}
    serial = compare("text.txt", "serial", **options)
    assert figures(compare("text.txt", "out", scheduler=dask.address, **options)) == figures(serial)
    assert list(dask.ask(lambda dask_worker: dask_worker.state.executed_count > 0).values()) == [True, True]


@pytest.mark.slow
def test_vectors_pairs_and_a_scripts_own_code_reach_the_workers(dask, home, script):
    dask.add_workers(2)
    words = sorted(set(story().split()))
    rows = (" ".join([word, *map(str, row)]) for word, row in zip(words, np.eye(16), strict=False))
    (home / "words.vec").write_text(f"{len(words)} 16\n" + "\n".join(rows) + "\n")
    (home / "pairs.tsv").write_text("".join(f"{line}\t{line.upper()}\n" for line in story(80).splitlines()))
    translator = {"hidden": 16, "embedding": 16, "encoder_blocks": 1, "decoder_blocks": 1, "tokens": "word"}
    studies = {
        "vectors": SMALL | {"text": [story()], "tokens": "word", "vectors": str(home / "words.vec")},
        "pairs": translator
        | {"pairs": "pairs.tsv", "cells": "lstm,gru", "steps": 5, "lr": 0.01, "threads": 1},
        "script": runpy.run_path(str(script), run_name="__main__")["options"],
    }
    for name, options in studies.items():
        serial = compare(out=name, **options)
        for trial in home.glob(f"{name}/trials/*"):  # A resumed study has made nothing while planning.
            trial.unlink()
        assert figures(compare(out=name, scheduler=dask.address, **options)) == figures(serial)


@pytest.mark.slow
def test_killing_a_worker_in_a_trial_loses_none(dask):
    dask.add_workers(2)
    options, killed = TASK | {"steps": 600, "seeds": 3}, []

    def kill():
        wait_until(lambda: killed.extend(dask.busy()[:1]) or killed)
        os.kill(killed[0], signal.SIGKILL)

    killer = threading.Thread(target=kill)
    results = compare(out="out", scheduler=dask.address, callback=once(Planned, killer.start), **options)
    killer.join()
    assert sorted(worker.poll() or 0 for worker in dask.workers) == [-signal.SIGKILL, 0]
    assert figures(results) == figures(compare(out="serial", **options))


@pytest.mark.slow
def test_a_late_worker_gives_a_trial_its_threads_and_runs_one_at_a_time_for_two_studies(dask):
    options = TASK | {"steps": 200, "seeds": 2, "dropout": 0.3, "threads": None}
    serial, _ = (compare(out=out, **options | {"threads": 2}) for out in "ab")

    def resume(out, callback):
        for trial in (dask.hidden / out).glob("trials/*"):
            trial.unlink()
        return compare(out=out, scheduler=dask.address, callback=callback, **options)

    waiting = threading.Event()
    with ThreadPoolExecutor(1) as other:
        first = other.submit(
            resume, "a", lambda e: e == Note("Waiting for a worker to join.") and waiting.set()
        )
        assert waiting.wait(300)
        dask.add_workers(1, threads=2)
        assert figures(resume("b", None)) == figures(first.result()) == figures(serial)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "cause"), [("missing", "cannot import gatewright"), ("other", "has .* 0.0.1")]
)
def test_a_worker_with_no_gatewright_or_another_is_named(dask, kind, cause):
    dask.add_workers(1, kind)
    with pytest.raises(gw.GatewrightError, match=rf"^The worker at tcp://127.0.0.1:\d+ {cause}.*again\.$"):
        compare(out="out", scheduler=dask.address, steps=2, **TASK)


def test_another_python_is_refused():
    own = {"host": {"python": "{}.{}.0.final.0".format(*sys.version_info)}}
    with pytest.raises(gw.GatewrightError, match=r"worker at b runs Python 3\.1\.5"):
        cluster._refuse_other_pythons(
            {"scheduler": own, "workers": {"a": own, "b": {"host": {"python": "3.1.5"}}}}
        )


def test_an_unreachable_scheduler_gets_one_line_and_leaves_no_folder(home, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{deaf.getsockname()[1]}", "tcp://127.0.0.1:port", "odd://127.0.0.1:1"):
            with pytest.raises(gw.InputError, match=r"^Cannot reach a Dask scheduler at .* prints\.$"):
                compare(out="out", scheduler=address, **TASK)
    assert not (home / "out").exists()


@pytest.mark.slow
def test_ctrl_c_frees_the_workers_and_a_lost_scheduler_gets_one_line(dask, home, capfd):
    def interrupt():
        wait_until(dask.busy)
        raise KeyboardInterrupt

    dask.add_workers(2)
    options = TASK | {"cells": ["elman", ENDLESS], "steps": 2, "seeds": 1, "scheduler": dask.address}
    with pytest.raises(Interrupted):
        compare(out="out", callback=once(TrialEnded, interrupt), **options)
    wait_until(lambda: not dask.busy())
    with pytest.raises(gw.GatewrightError, match="was lost or restarted"):
        compare(out="out", callback=once(Planned, threading.Timer(2, dask.scheduler.kill).start), **options)
    assert ended(home) == ["cell1-seed0"] and capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_jobs_give_the_results_of_a_serial_run_from_a_script_with_no_main_guard(script):
    runs = "for jobs in 1, 2: gw.compare(out=f'jobs{jobs}', jobs=jobs, **options)"
    script.write_text(SCRIPT + runs)
    assert subprocess.run([sys.executable, script], capture_output=True, check=True).stderr == b""
    assert figures(read_results("jobs2")) == figures(read_results("jobs1"))


@pytest.mark.slow
def test_a_dead_process_gets_one_line_and_costs_no_trial_that_had_ended(home):
    kill = once(TrialEnded, lambda: trial_processes(os.getpid())[0].kill())
    with pytest.raises(gw.GatewrightError, match=r"^A trial's process died\. .* ran out\.$"):
        compare(out="out", jobs=2, callback=kill, steps=2, seeds=1, **TASK | {"cells": ["elman", ENDLESS]})
    assert ended(home) == ["cell1-seed0"] and not trial_processes(os.getpid())


@pytest.mark.slow
@pytest.mark.parametrize("ctrl_c", [True, False])
def test_jobs_end_with_the_command(home, ctrl_c):
    flags = "--task=adding --length=4 --cells=elman,gru --hidden=8 --lr=0.01 --steps=99 --seeds=500 --jobs=2"
    command = [sys.executable, "-m", "gatewright", "compare", *flags.split(), "-o", "out", "-q"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as study:
        try:
            wait_until(lambda: ended(home))
            jobs, before = trial_processes(study.pid), ended(home)
            os.killpg(study.pid, signal.SIGINT) if ctrl_c else study.kill()
            said = study.communicate(timeout=120)[1]  # The jobs hold this pipe for as long as they live.
        finally:
            study.kill()
    assert len(jobs) == 2 and set(before) <= set(ended(home))
    if ctrl_c:
        assert (study.returncode, said.count("\n")) == (130, 1) and "run it again" in said


def test_threads_are_shared_out_and_handed_back(monkeypatch):
    before = torch.get_num_threads()
    results = compare(out="out", steps=2, seeds=1, **TASK | {"threads": before + 1})
    assert {trial.machine["threads"] for trial in results.outcomes} == {before + 1}
    assert torch.get_num_threads() == before
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    assert [Placement(jobs=jobs).trial_threads() for jobs in (1, 2, 3, 9)] == [None, 4, 2, 1]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("data", ["text", "copy", "tensors"])
def test_a_gpu_gives_the_figures_of_the_cpu_to_rounding(data):
    ids, lengths = torch.randint(3, (100, 5)), torch.randint(1, 6, (100,))
    loss = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]))
    options = {
        "text": TINY | {"text": [story()]},
        "copy": {"task": "copy", "length": 3, "hidden": 16},
        "tensors": {"task": Tensors((ids, ids, lengths), loss=loss), "hidden": 16},
    }[data] | {"cells": "coupled,gru", "steps": 5, "seeds": 1, "lr": 0.01, "dropout": 0.0}
    cpu, gpu = (compare(out=device, device=device, **options) for device in ("cpu", "auto"))
    assert gpu.outcomes[0].machine["device"] and "device" not in cpu.outcomes[0].machine
    assert [s.mean for s in gpu.standings] == pytest.approx([s.mean for s in cpu.standings], rel=0.01)


def test_a_loss_that_cannot_be_sent_is_named():
    x, lock = torch.randn(20, 3, 1), threading.Lock()
    task = Tensors((x, x[:, 0]), loss=lambda prediction, target: lock and (prediction - target).abs().mean())
    with ThreadPoolExecutor(1) as executor, pytest.raises(gw.InputError, match=r"cannot be sent.*lock"):
        compare(out="out", task=task, cells="elman,gru", hidden=8, steps=1, executor=executor)
