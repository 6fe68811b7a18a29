import memory_cells
import pytest
import torch
from literature import CELLS
from reference import assert_near, assert_routes_agree, perturb, results, warmed_state

import gatewright as gw
from gatewright.cells import BUILT_IN
from gatewright.compiler.program import Program
from gatewright.compiler.watch import Watch
from gatewright.layers.step import CellStep

OPTIONS = [
    "elman(activation=relu)",
    "lstm(proj_size=7)",
    "peephole(clip=0.3)",
    "elstm(activation=relu)",
    "cifg(peepholes=true)",
    "mogrifier(rounds=2, rank=3)",
    "hyper(dropout=0.2)",
]


def name_of(cell):
    return getattr(cell, "__name__", cell)


@pytest.mark.parametrize("cell", [*BUILT_IN, *CELLS, *OPTIONS], ids=name_of)
def test_output_and_every_gradient_equal_the_eager_route_in_float64(cell):
    rnn = perturb(gw.Recurrent(cell, 5, 12).double())
    x = torch.randn(6, 9, 5, dtype=torch.float64)
    assert_routes_agree(rnn, x, warmed_state(rnn, x))


QUICK = ("GatedDeltaNet", "Mamba", "SparseReservoir", "FrozenNormLSTM")


@pytest.mark.parametrize(
    ("cell", "units"),
    [
        pytest.param(cell, units, marks=[] if cell.__name__ in QUICK and units == 20 else pytest.mark.slow)
        for cell in memory_cells.CELLS
        for units in (8, 20, 76)
    ],
    ids=name_of,
)
def test_cells_with_structured_memory_equal_the_eager_route(cell, units):
    rnn = perturb(gw.Recurrent(cell, 5, units).double())
    x = torch.randn(4, 3, 5, dtype=torch.float64)
    assert_routes_agree(rnn, x, warmed_state(rnn, x), tolerance=1e-9)


@pytest.mark.parametrize("cell", [memory_cells.LiquidTimeConstant, memory_cells.Plastic], ids=name_of)
def test_the_code_for_a_matrix_of_synapses_does_not_grow_with_it(cell):
    def operations(units):
        watch, x = Watch(cell(5, units)), torch.ones(1, 2, 5)
        state = tuple(watch.module.initial_state(x[0]))
        plan = Program(watch, watch.tensors, CellStep(), {"x": x}, state, True).plan
        stages = plan.forward.stages + plan.backward.stages
        return sum(len(sweep.code) for stage in stages for sweep in getattr(stage, "sweeps", ()))

    assert operations(128) < 1.5 * operations(64) < 2000


@pytest.mark.parametrize("cell", BUILT_IN)
def test_float32_is_within_1e_5_of_the_eager_route(cell):
    rnn = perturb(gw.Recurrent(cell, 37, 52))
    x = torch.randn(6, 5, 37)
    assert_routes_agree(rnn, x, warmed_state(rnn, x))


@pytest.mark.parametrize("cell", ["lstm", "layernorm"])
@pytest.mark.parametrize(
    ("steps", "batch", "inputs", "units"),
    [(1, 1, 1, 1), (3, 2, 17, 3), (2, 63, 15, 63), (300, 1, 2, 16), (9, 150, 33, 17), (3, 21, 63, 500)],
)
def test_awkward_sizes(cell, steps, batch, inputs, units):
    rnn = gw.Recurrent(cell, inputs, units).double()
    assert_routes_agree(rnn, torch.randn(steps, batch, inputs, dtype=torch.float64), tolerance=1e-9)


@pytest.mark.parametrize("cell", ["gru-cho", "phased", "sru", "lstm(proj_size=7)"])
def test_inference_equals_the_training_pass(cell):
    rnn, x = gw.Recurrent(cell, 37, 52, backend="compiled").eval(), torch.randn(6, 5, 37)
    with torch.no_grad():
        y = rnn(x)[0]
    assert_near([y], results(rnn, x)[:1], 1e-6)


def test_gradients_match_finite_differences():
    rnn = gw.Recurrent("peephole", 2, 3, backend="compiled").double()
    names, weights = zip(*rnn.named_parameters(), strict=True)

    def run(x, h, c, *weights):
        y, state = torch.func.functional_call(rnn, dict(zip(names, weights, strict=True)), (x, (h, c)))
        return y, *state

    given = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(4, 2, 2), *[(1, 2, 3)] * 2]
    ]
    assert torch.autograd.gradcheck(run, (*given, *weights))


@pytest.mark.parametrize("cell", ["phased(open_ratio=0.5)", "clockwork"])
def test_time_counters_survive_chunks(cell):
    rnn, x = gw.Recurrent(cell, 3, 8, backend="compiled"), torch.randn(11, 2, 3)
    first, state = rnn(x[:3])
    assert_near([torch.cat([first, rnn(x[3:], state)[0]])], [rnn(x)[0]], 1e-6)


def test_timestamps_keep_their_double_precision():
    rnn = perturb(gw.Recurrent("phased(open_ratio=0.5)", 3, 8))
    times = 1.7e9 + torch.rand(6, 2, dtype=torch.float64).cumsum(0)
    x = torch.randn(6, 2, 3)
    assert_routes_agree(rnn, x, timestamps=times, tolerance=1e-4)
    assert not torch.allclose(rnn(x, timestamps=times)[0], rnn(x, timestamps=times.float())[0])


def test_upper_layers_get_the_lower_layers_cell_state():
    rnn = gw.Recurrent("depth-gated", 3, 4, num_layers=2).double()
    x = torch.randn(5, 2, 3, dtype=torch.float64)
    lower = upper = (x.new_zeros(2, 4),) * 2
    for step in x:
        lower = rnn.cells[0](step, *lower)
        upper = rnn.cells[1](lower[0], *upper, c_below=lower[1])
    assert_near([rnn(x)[0][-1]], [upper[0]], 1e-12)
    assert_routes_agree(rnn, x)
