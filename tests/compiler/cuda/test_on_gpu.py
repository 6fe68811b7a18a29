"""The kernels on a real GPU, against the eager route there. Run with `pytest -m gpu`."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import random_cells
import torch
from compiler.test_operations import SCATTERED, STEPS
from reference import assert_near, assert_routes_agree, cell_of, perturb, results, warmed_state

import gatewright as gw
from gatewright.cells import BUILT_IN

pytestmark = pytest.mark.gpu
randn = partial(torch.randn, device="cuda")


def layer(cell, inputs, units, **options):
    return perturb(gw.Recurrent(cell, inputs, units, backend="compiled", **options)).cuda()


@pytest.mark.parametrize("cell", BUILT_IN)
def test_every_built_in_cell_equals_the_eager_route(cell):
    rnn, x = layer(cell, 37, 200), randn(12, 21, 37)
    assert_routes_agree(rnn, x, warmed_state(rnn, x), tolerance=2e-4)


@pytest.mark.parametrize("cell", ["peephole", "layernorm"])
@pytest.mark.parametrize(
    ("units", "form"), [(12, "one launch"), (64, "one launch"), (650, "one launch"), (2200, "a CUDA graph")]
)
def test_each_form_of_loop_takes_lengths_resets_and_many_tiles(cell, units, form):
    rnn, lengths = layer(cell, 9, units, bidirectional=True), torch.randint(0, 12, (300,))
    assert form in rnn.explain()
    assert_routes_agree(rnn, randn(11, 300, 9), tolerance=5e-4, lengths=lengths, reset=randn(11, 300) > 1)


@pytest.mark.parametrize("units", [20, 256])
def test_float64_is_exact(units):
    assert_routes_agree(layer("gru-cho", 9, units).double(), randn(9, 5, 9).double(), tolerance=1e-10)


@pytest.mark.parametrize("cell", ["peephole", "layernorm"])
def test_a_long_run_repeats_to_the_bit(cell):
    """A race between programs would show as a difference."""
    rnn, x = layer(cell, 16, 256), randn(2000, 128, 16)
    with torch.no_grad():
        first = rnn(x)[0]
        assert first.isfinite().all()
        assert all(torch.equal(rnn(x)[0], first) for _ in range(10))


def test_autocast_keeps_the_state_in_float32():
    rnn, x = layer("peephole", 64, 256), randn(20, 8, 64)
    exact = results(rnn, x)
    with torch.autocast("cuda", torch.bfloat16):
        narrow = results(rnn, x)
    assert all(result.dtype == torch.float32 for result in narrow)
    assert_near(narrow, exact, 5e-2)


@pytest.mark.parametrize("units", [256, 2200])
def test_threads_streams_and_the_callers_own_graph(units):
    def on_new_stream(x):
        with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
            return rnn(x)[0].cpu()

    rnn, inputs = layer("peephole", 8, units), randn(4, 30, 20, 8)
    torch.cuda.synchronize()
    expected = list(map(on_new_stream, inputs))
    with torch.no_grad():
        with ThreadPoolExecutor(4) as threads:
            assert_near(list(threads.map(lambda x: rnn(x)[0].detach().cpu(), inputs)), expected, 1e-5)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = rnn(inputs[0])[0]
    graph.replay()
    assert_near([y.cpu()], expected[:1], 1e-6)


def test_offsets_beyond_32_bits():
    if torch.cuda.mem_get_info()[0] < 40 << 30:
        pytest.skip("needs 40 GB of GPU memory")
    rnn, x = layer("elman", 4, 256), randn(2100, 4096, 4)
    with torch.no_grad():
        assert_near([rnn(x)[0][:, -2:]], [rnn(x[:, -2:])[0]], 1e-4)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_the_drop_ins_and_the_plain_cells_equal_the_cpu_whoever_wins_the_race(name):
    x = torch.randn(40, 16, 32)
    for rnn, tolerance in (getattr(gw, name)(32, 64), 1e-2), (gw.Recurrent(name.lower(), 32, 64), 2e-4):
        for given in x, x[:2]:
            on_gpu = results(copy.deepcopy(rnn).cuda(), given.cuda())
            assert_near([result.cpu() for result in on_gpu], results(rnn, given), tolerance)


def test_zoneout_draws_on_the_gpu_and_refuses_a_second_gradient():
    rnn, x = layer("elman", 3, 64, zoneout=0.25), randn(1, 256, 3, requires_grad=True)
    y = rnn(x)[0]
    assert 0.2 < (y == 0).float().mean() < 0.3
    with pytest.raises(gw.CompileError, match='backend="eager"'):
        torch.autograd.grad(y.sum(), x, create_graph=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in STEPS | SCATTERED if name not in ("dropout", "constants")])
def test_step_equals_torch(name):
    rnn = layer(cell_of((STEPS | SCATTERED)[name]), 5, 12 if name in STEPS else 40).double()
    assert_routes_agree(rnn, randn(4, 3, 5).double(), tolerance=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_cells_equal_the_eager_route(seed):
    random_cells.check(seed, allocate=partial(random_cells.ordinary_memory, device="cuda"))
