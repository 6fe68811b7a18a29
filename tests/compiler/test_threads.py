import multiprocessing
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import assert_near, assert_routes_agree, results

import gatewright as gw
from gatewright.compiler.cpu import division, header


@pytest.fixture
def threads():
    found = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(found)


@pytest.mark.parametrize("sharing", [header.APART, header.SHARED_ROWS, header.SHARED_COLUMNS])
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("cell", ["gru-cho", "layernorm"])
def test_every_division_of_the_work_gives_the_same_results(monkeypatch, threads, sharing, count, cell):
    for name, value in {"WORK_PER_THREAD": 1, "OWN_CACHE": 1, "GROUP_ROWS": 4, "CHUNK_ROWS": 6}.items():
        monkeypatch.setattr(division, name, value)
    monkeypatch.setattr(division, "_sharing", lambda *_: sharing)
    threads(count)
    rnn = gw.Recurrent(cell, 37, 52, bidirectional=True).double()
    x = torch.randn(7, 13, 37, dtype=torch.float64)
    assert_routes_agree(rnn, x)
    assert_routes_agree(rnn, x, lengths=[7, 0, 3, 1, 7, 2, 0, 0, 0, 0, 0, 6, 5])
    assert_routes_agree(rnn, x[:, :3], lengths=[2, 0, 0])
    assert torch.get_num_threads() == count


@pytest.mark.skipif(platform.machine() != "x86_64", reason="switches x86 features off")
@pytest.mark.parametrize("without", ["avx512f", "avx,fma,f16c,vaes,vpclmul"])
def test_narrower_vectors(monkeypatch, without):
    monkeypatch.setenv("GATEWRIGHT_WITHOUT", without)
    rnn = gw.Recurrent("layernorm", 3, 52)
    for steps, batch in (1, 2), (5, 1), (3, 29):
        assert_routes_agree(rnn, torch.randn(steps, batch, 3))


def test_the_thread_count_may_change_between_forward_and_backward(threads):
    rnn, x = gw.Recurrent("lstm", 37, 52), torch.randn(20, 16, 37)
    loss = rnn(x)[0].sum()
    expected = torch.autograd.grad(loss, list(rnn.parameters()), retain_graph=True)
    threads(1)
    assert_near(torch.autograd.grad(loss, list(rnn.parameters())), expected, 1e-5)


def test_python_threads_share_a_layer():
    rnn, inputs = gw.Recurrent("lstm", 37, 52), torch.randn(8, 20, 16, 37)
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda x: results(rnn, x), inputs))
    for x, ours in zip(inputs, together, strict=True):
        assert_near(ours, results(rnn, x), 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_loader_worker_runs_a_layer_that_its_parent_has_run():
    rnn, x = gw.Recurrent("lstm", 37, 52).requires_grad_(False), torch.randn(20, 16, 37)
    expected = rnn(x)[0]
    loader = torch.utils.data.DataLoader(
        [x],
        collate_fn=lambda batch: rnn(batch[0])[0],
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_near(list(loader), [expected], 1e-6)


FORKS = """
import os, signal, threading, torch, gatewright as gw
torch.set_num_threads(2)
rnn, x = gw.Recurrent("lstm", 16, 64, backend="compiled").requires_grad_(False), torch.ones(20, 16, 16)
torch.ones(1 << 20).exp()  # OpenMP has threads from here on, though no kernel has run.
other = threading.Thread(target=lambda: [gw.Recurrent("gru", 3, n)(x[..., :3]) for n in range(1, 5)])
for turn in range(2):
    if not os.fork():
        signal.alarm(120)
        os._exit(int(rnn(x)[0].shape != (20, 16, 64)))
    assert os.wait()[1] == 0
    if not turn:
        other.start()
        other.join(0.1)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_runs_a_layer_if_forked_before_the_first_kernel_or_while_another_thread_compiles():
    subprocess.run([sys.executable, "-c", FORKS], check=True)


def test_python_threads_compile_different_layers_at_once():
    layers, x = [gw.Recurrent("elman", 3, 40 + n, backend="compiled") for n in range(3)], torch.randn(4, 2, 3)
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda rnn: results(rnn, x), layers))
    for rnn, ours in zip(layers, together, strict=True):
        rnn.backend = "eager"
        assert_near(ours, results(rnn, x), 1e-5)


def test_a_fading_gradient_is_flushed_and_the_floating_point_mode_is_left_as_found():
    rnn, x = gw.Recurrent("lstm", 37, 52), torch.randn(2000, 4, 37, requires_grad=True)
    rnn(x)[0][-1].sum().backward()
    assert not ((x.grad != 0) & (x.grad.abs() < torch.finfo().tiny)).any()
    assert (torch.full((1 << 20,), 1e-30) * 1e-10 > 0).all()
