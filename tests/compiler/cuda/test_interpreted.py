"""The generated Triton, run in Triton's interpreter and compared with the eager route."""

import pytest
import random_cells
import torch
from compiler.test_cells import OPTIONS, name_of
from compiler.test_operations import SCATTERED, STEPS
from literature import CELLS
from reference import assert_near, assert_routes_agree, cell_of, perturb, results, warmed_state

import gatewright as gw
from gatewright.cells import BUILT_IN
from gatewright.compiler.cpu.maths import OPERATIONS
from gatewright.compiler.cuda import emit, maths

FORMS = ["alone", "held", "streamed", "graph"]
QUICK_STEPS = ["modulo", "amax", "running sums", "dropout", "no recurrence"]


def slow_unless(quick, *values):
    return pytest.param(*values, marks=() if quick else pytest.mark.slow)


def test_both_back_ends_know_the_same_operations():
    assert maths.OPERATIONS.keys() == OPERATIONS.keys()


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        slow_unless(cell in BUILT_IN and name == "held", cell, name)
        for cell in [*BUILT_IN, *CELLS, *OPTIONS[:-1]]
        for name in FORMS
    ],
    ids=name_of,
)
def test_output_and_every_gradient_equal_the_eager_route(form, cell, name):
    form(name)
    cell = "hyper(hyper_size=6)" if cell == "hyper" else cell
    rnn, x = perturb(gw.Recurrent(cell, 5, 20).double()), torch.randn(3, 3, 5).double()
    assert_routes_agree(rnn, x, warmed_state(rnn, x), tolerance=1e-9, lengths=[3, 0, 2])


@pytest.mark.parametrize(
    ("step", "name"),
    [slow_unless(s in QUICK_STEPS and n == "held", s, n) for s in STEPS for n in FORMS[::3] + FORMS[1:2]],
)
def test_step_equals_torch(form, step, name):
    form(name)
    rnn = gw.Recurrent(cell_of(STEPS[step]), 5, 12).double()
    assert_routes_agree(rnn, torch.randn(2, 3, 5).double(), (torch.randn(1, 3, 12).double(),), tolerance=1e-9)


@pytest.mark.parametrize(
    ("step", "name"), [slow_unless(s == "repeated" and n == "held", s, n) for s in SCATTERED for n in FORMS]
)
def test_scattered_columns_equal_torch(form, step, name):
    form(name)
    rnn = gw.Recurrent(cell_of(SCATTERED[step]), 5, 40).double()
    assert_routes_agree(rnn, torch.randn(2, 3, 5).double(), (torch.randn(1, 3, 40).double(),), tolerance=1e-9)


@pytest.mark.parametrize("seed", [slow_unless(seed < 2, seed) for seed in range(80)])
def test_random_cells_equal_the_eager_route(form, seed):
    form(FORMS[seed % len(FORMS)])
    random_cells.check(seed, calls=1)


@pytest.mark.parametrize("name", [slow_unless(name == "held", name) for name in FORMS])
def test_lengths_resets_and_both_directions_over_several_tiles(form, name):
    form(name)
    rnn = gw.Recurrent("gru-cho", 3, 17, bidirectional=True, batch_first=True)
    lengths = torch.arange(35) % 3
    x = torch.randn(35, 2, 3).masked_fill((torch.arange(2) >= lengths[:, None])[..., None], torch.nan)
    assert_routes_agree(rnn, x, lengths=lengths, reset=torch.rand(35, 2) < 0.4)


@pytest.mark.parametrize("name", ["held", "streamed"])
def test_products_deeper_than_one_piece(form, gpu, name):
    form(name)
    gpu.processors = 132
    assert_routes_agree(gw.Recurrent("lstm", 3, 75).double(), torch.randn(2, 2, 3).double())


def test_a_graph_is_replayed_until_a_long_sequence_ends(form):
    form("graph")
    rnn = gw.Recurrent("elman", 3, 4)
    assert_routes_agree(rnn, torch.randn(9, 2, 3))
    assert "its loop as a CUDA graph" in rnn.explain()


def test_batch_size_length_and_direction_compile_nothing_new(form, gpu):
    form("alone")
    rnn = gw.Recurrent("peephole", 3, 4, backend="compiled")
    counts = set()
    for steps, batch, lengths in [(1, 1, None), (4, 17, None), (2, 2, [2, 1])]:
        results(rnn, torch.randn(steps, batch, 3), lengths=lengths)
        counts.add(len(gpu.functions))
    assert len(counts) == 1


def test_the_launches_of_a_call_do_not_grow_with_its_length(form, gpu):
    form("held")
    rnn, counts = gw.Recurrent("elman", 3, 20, backend="compiled"), []
    for steps in (1, 5):
        gpu.launches = 0
        results(rnn, torch.randn(steps, 1, 3))
        counts.append(gpu.launches)
    assert counts[0] == counts[1] > 0


def test_autocast_narrows_the_products_and_keeps_the_state_in_float32(form):
    form("held")
    rnn, x = gw.Recurrent("peephole", 5, 20, backend="compiled"), torch.randn(3, 2, 5)
    exact = results(rnn, x)
    with torch.autocast("cpu", torch.bfloat16):
        narrow = results(rnn, x)
    assert all(result.dtype == torch.float32 for result in narrow)
    assert not torch.allclose(narrow[0], exact[0], rtol=0, atol=1e-5)
    assert_near(narrow, exact, 5e-2)


def test_a_missing_meeting_would_be_noticed(form, monkeypatch):
    def careless(*arguments):
        function = whole_loop(*arguments)
        return function._replace(source=function.source.replace("meet(counter, goal)", "pass"))

    whole_loop = emit.whole_loop
    form("held")
    monkeypatch.setattr(emit, "whole_loop", careless)
    with pytest.raises(AssertionError, match="result 0"):
        assert_routes_agree(gw.Recurrent("elman", 3, 20), torch.randn(3, 2, 3))
