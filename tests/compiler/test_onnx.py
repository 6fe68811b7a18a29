"""Traced steps as ONNX graphs, run in onnxruntime and compared with the eager loop."""

from random import Random

import memory_cells
import onnx
import onnxruntime
import pytest
import torch
from compiler.test_operations import SCATTERED, STEPS
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from literature import CELLS, CfC
from random_cells import layer_of, random_source
from reference import assert_near, cell_of, perturb

import gatewright as gw
from gatewright.cells import BUILT_IN
from gatewright.compiler import eager
from gatewright.compiler.cpu.maths import OPERATIONS
from gatewright.compiler.graph import ROW_OPERATIONS
from gatewright.compiler.onnx import OPERATORS, OnnxStep, Writer
from gatewright.layers.step import CellStep

pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.fixture(scope="module")
def without_gradients():
    with torch.no_grad():
        yield


def build(cell, units=12, dtype=torch.float32):
    return perturb(gw.Recurrent(cell, 5, units, dtype=dtype)).eval().cells[0]


def graph_of(cell, x, state, once=False, reverse=False):
    w = Writer()
    step = OnnxStep(cell, CellStep(), {"x": x}, state)
    axes = ("batch",) if once else ("steps", "batch")
    inputs = [w.input("x", x.dtype, *axes, x.shape[-1])]
    carried = [w.input(f"s{n}", part.dtype, "batch", part.shape[-1]) for n, part in enumerate(state)]
    (y,), last = step.once(w, inputs, carried) if once else step.scan(w, inputs, carried, reverse)
    w.output("y", y, x.dtype, *axes, cell.output_size)
    for n, part in enumerate(state):
        w.output(f"last{n}", last[n], part.dtype, "batch", part.shape[-1])
    return w.finish()


def run(graph, x, state):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feed = {"x": x.numpy()} | {f"s{n}": part.numpy() for n, part in enumerate(state)}
    return list(map(torch.from_numpy, onnxruntime.InferenceSession(graph, options).run(None, feed)))


def assert_equals_torch(cell, dtype, tolerance, steps=4, batch=3, reverse=False, state=None):
    x = torch.randn(steps, batch, cell.input_size, dtype=dtype)
    state = state or eager.scan(cell, CellStep(), {"x": x.flip(0)}, tuple(cell.initial_state(x[0])))[1]
    outputs, last = eager.scan(cell, CellStep(), {"x": x}, state, None, reverse)
    results, expected = run(graph_of(cell, x, state, reverse=reverse), x, state), [*outputs, *last]
    assert [result.dtype for result in results] == [tensor.dtype for tensor in expected]
    assert_near(results, [tensor.double() for tensor in expected], tolerance)


def operators(cell, operator):
    """How many there are outside the loop, and inside."""
    x = torch.zeros(1, 1, 5)
    graph = onnx.load_from_string(graph_of(cell, x, cell.initial_state(x[0]))).graph
    (scan,) = (node for node in graph.node if node.op_type == "Scan")
    body = onnx.helper.get_node_attr_value(scan, "body")
    return [sum(node.op_type == operator for node in part.node) for part in (graph, body)]


def test_every_primitive_has_an_operator():
    assert {*OPERATIONS, *ROW_OPERATIONS} - {"join"} <= OPERATORS.keys()


@pytest.mark.parametrize("cell", [*BUILT_IN, *CELLS], ids=lambda cell: getattr(cell, "__name__", cell))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-10)])
def test_cell_equals_torch(cell, dtype, tolerance):
    tolerance = max(tolerance, 1e-6) if cell is CfC else tolerance  # Its erf runs in float32.
    assert_equals_torch(build(cell, dtype=dtype), dtype, tolerance)


@pytest.mark.parametrize("name", sorted((STEPS.keys() | SCATTERED.keys()) - {"dropout"}))
def test_each_way_of_writing_a_step_equals_torch_in_float64(name):
    units = 12 if name in STEPS else 40
    cell = build(cell_of((STEPS | SCATTERED)[name]), units, torch.float64)
    tolerance = 1e-6 if name == "gelu" or "circular" in name else 1e-9  # erf and atan run in float32
    assert_equals_torch(cell, torch.float64, tolerance, state=(torch.randn(3, units).double(),))


@pytest.mark.parametrize("function", [torch.expm1, torch.log1p])
def test_expm1_and_log1p_are_accurate_at_both_ends(function):
    class Unary(gw.Cell):
        def forward(self, x, h):
            return (function(x),)

    x, state = torch.tensor([[1e-20, -3e-6, -1, 50, torch.inf]]), (torch.zeros(1, 5),)
    y, _ = run(graph_of(Unary(5, 5), x, state, once=True), x, state)
    torch.testing.assert_close(y, function(x), rtol=1e-5, atol=0)


def test_integer_and_truth_states_keep_their_dtypes():
    class Counting(gw.Cell):
        state = ("h", "count", "odd")

        def initial_state(self, x):
            h, *_ = super().initial_state(x)
            return h, h.long(), h.bool()

        def forward(self, x, h, count, odd):
            return torch.where(odd, h, x * count), count + (x > 0), ~odd

    assert_equals_torch(Counting(5, 5), torch.float32, 1e-6)


@settings(max_examples=25, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 9), st.booleans())
def test_random_cells_equal_torch_at_any_shape_in_both_directions(seed, steps, batch, reverse):
    cell = layer_of(random_source(Random(seed), further_input=False)).double().cells[0]
    state = tuple(torch.randn(batch, width).double() for width in cell.state_sizes())
    assert_equals_torch(cell, torch.float64, 1e-5, steps, batch, reverse, state)  # Some use erf.


@pytest.mark.slow
@pytest.mark.parametrize("cell", memory_cells.CELLS, ids=lambda cell: cell.__name__)
def test_cells_with_structured_memory_equal_torch(cell):
    assert_equals_torch(build(cell, 20), torch.float32, 1e-4)


def test_the_gates_share_one_product_in_the_loop_and_one_before_it():
    assert operators(build("lstm"), "Gemm") == [1, 1]


def test_work_that_the_state_does_not_need_comes_after_the_loop():
    class Readout(gw.Cell):
        output = "y"

        def forward(self, x, h):
            return (h + x).tanh(), h + x

    assert operators(Readout(5, 5), "Tanh") == [1, 0]
    assert_equals_torch(Readout(5, 5), torch.float32, 1e-6)


def test_a_matrix_that_is_used_both_ways_round_is_stored_once():
    cell = build(cell_of(STEPS["bare matrix"]), 100)
    graph = graph_of(cell, torch.zeros(1, 1, 5), (torch.zeros(1, 100),))
    assert len(graph) < 1.1 * sum(weight.nbytes for weight in cell.parameters())


def test_a_step_that_draws_random_numbers_is_refused():
    with pytest.raises(gw.CompileError, match="random numbers"):
        graph_of(build(cell_of(STEPS["dropout"])), torch.zeros(1, 1, 5), (torch.zeros(1, 12),))
