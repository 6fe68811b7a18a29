import copy
import io
import math
import tracemalloc

import pytest
import torch
from reference import assert_near, assert_routes_agree, results
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gatewright as gw
from gatewright.compiler.cpu import launch, memory

both_routes = pytest.mark.parametrize("backend", ["compiled", "eager"])


def layer(cell="lstm", **options):
    return gw.Recurrent(cell, 5, 12, **{"backend": "compiled"} | options).double()


def sequence(*shape):
    return torch.randn(*shape, 5, dtype=torch.float64, requires_grad=True)


def gradients(loss, rnn, *inputs):
    return torch.autograd.grad(loss, [*inputs, *rnn.parameters()])


@both_routes
@pytest.mark.parametrize("residual", [False, True])
def test_each_row_equals_its_run_alone_whatever_is_in_the_padding(backend, residual):
    rnn, x, lengths = (
        layer(num_layers=2, bidirectional=True, backend=backend, residual=residual),
        sequence(7, 3),
        [6, 3, 0],
    )
    first = tuple(torch.randn(2, 4, 3, 12, dtype=torch.float64))
    padding = (torch.arange(7)[:, None] >= torch.tensor(lengths))[..., None]
    y, (h, c) = rnn(x + torch.where(padding, math.nan, 0), first, lengths)
    alone = 0
    for row, length in enumerate(lengths):
        own, (own_h, own_c) = rnn(x[:length, row], tuple(s[:, row] for s in first))
        assert_near([y[:length, row], h[:, row], c[:, row]], [own, own_h, own_c], 1e-12)
        alone = alone + own.square().sum() + own_c.sum()
    assert not y.masked_select(padding).any()
    assert torch.equal(h[:, 2], first[0][:, 2])
    assert_near(gradients(y.square().sum() + c.sum(), rnn, x), gradients(alone, rnn, x), 1e-12)


@both_routes
@pytest.mark.parametrize("cell", ["lstm", "clockwork"])
def test_a_reset_equals_two_runs(backend, cell):
    rnn, x = layer(cell, num_layers=2, bidirectional=True, backend=backend), sequence(6, 2)
    reset = torch.zeros(6, 2, dtype=torch.bool)
    reset[3, 0] = True
    y = rnn(x, reset=reset)[0]
    assert_near([y[:3, 0], y[3:, 0], y[:, 1]], [rnn(x[:3, 0])[0], rnn(x[3:, 0])[0], rnn(x[:, 1])[0]], 1e-12)
    assert not torch.autograd.grad(y[3:, 0].sum(), x)[0][:3].any()


def test_a_learned_initial_state_is_used_at_the_start_and_at_resets():
    class Learned(gw.Cell):
        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.first = torch.nn.Parameter(torch.randn(hidden_size))
            self.both = torch.nn.Linear(input_size + hidden_size, hidden_size)

        def initial_state(self, x):
            return (self.first.expand(len(x), -1),)

        def forward(self, x, h):
            return self.both(torch.cat([x, h], 1)).tanh()

    rnn, x = layer(Learned), sequence(6, 2)
    reset = torch.arange(12).view(6, 2) == 6
    assert_near([rnn(x, reset=reset)[0][3:, 0]], [rnn(x[3:, 0])[0]], 1e-12)
    assert_routes_agree(rnn, x, reset=reset)


def test_all_states_are_the_last_states_of_every_prefix():
    rnn, x = layer(num_layers=2, batch_first=True), sequence(3, 4)
    _, _, (hs, cs) = rnn(x, all_states=True)
    assert hs.shape == cs.shape == (2, 3, 4, 12)
    prefix = rnn(x[:, :2])[1][1]
    assert_near(
        [cs[:, :, 1], *gradients(cs[:, :, 1].sum(), rnn, x)],
        [prefix, *gradients(prefix.sum(), rnn, x)],
        1e-12,
    )


def test_a_packed_sequence_comes_back_packed_in_its_own_order():
    rnn, x, lengths = layer("gru", bidirectional=True), sequence(4, 4), [2, 4, 1, 2]
    y, h = rnn(pack_padded_sequence(x, lengths, enforce_sorted=False))
    assert_near([pad_packed_sequence(y)[0], h], rnn(x, lengths=lengths), 0)


def test_residual_shortcuts_add_each_layers_input():
    rnn, x = layer("gru", num_layers=2, residual=True), sequence(4, 2)
    expected = x
    for cell, shortcut in zip(rnn.cells, [rnn.shortcuts[0], lambda x: x], strict=True):
        single = gw.Recurrent("gru", cell.input_size, 12)
        single.cells[0] = cell
        expected = single(expected)[0] + shortcut(expected)
    assert_near([rnn(x)[0]], [expected], 1e-12)


@pytest.mark.parametrize("locked", [False, True])
def test_dropout_acts_between_layers_and_is_the_same_at_every_step_when_locked(locked):
    class Passing(gw.Cell):
        def forward(self, x, h):
            return (x,)

    rnn, x = gw.Recurrent(Passing, 50, 50, 2, dropout=0.5, locked_dropout=locked), torch.ones(4, 3, 50)
    y = rnn(x)[0]
    assert set(y.unique().tolist()) == {0, 2}
    assert bool((y == y[0]).all()) == locked
    assert torch.equal(rnn.eval()(x)[0], x)


def test_zoneout_holds_units_in_training_and_mixes_in_evaluation():
    rnn, x = layer("gru", zoneout=0.3), sequence(40, 20)
    y = rnn(x)[0]
    assert float((y[1:] == y[:-1]).double().mean()) == pytest.approx(0.3, abs=0.02)
    assert_near([rnn.eval()(x)[0][0]], [0.7 * rnn.cells[0](x[0], x.new_zeros(20, 12))[0]], 1e-12)


def test_zoneout_leaves_a_counter_alone():
    assert layer("phased", zoneout=0.5)(sequence(9, 2))[1][2].flatten().tolist() == [9, 9]


@pytest.mark.parametrize(
    "options", [{"zoneout": 0.4}, {"zoneout": {"c": 0.5}, "weight_drop": 0.5, "dropout": 0.5}]
)
def test_gradients_check_out_with_the_randomness_on(options):
    rnn, x = layer(num_layers=2, bidirectional=True, **options), sequence(3, 3)

    def seeded(x):
        torch.manual_seed(3)
        return rnn(x, lengths=[2, 3, 1])[0]

    assert torch.autograd.gradcheck(seeded, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(seeded, x, fast_mode=True)
    assert_routes_agree(rnn, x, lengths=[2, 3, 1])


def test_weight_drop_thins_only_the_columns_that_multiply_the_state():
    class Joined(gw.Cell):
        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.both = torch.nn.Linear(input_size + hidden_size, hidden_size)

        def forward(self, x, h):
            return self.both(torch.cat([x, h], 1)).tanh()

    rnn = layer(Joined, weight_drop=0.5)
    weight, bias = gradients(rnn(sequence(4, 3))[0].sum(), rnn)
    assert weight[:, :5].all() and bias.all()
    assert 0.3 < float((weight[:, 5:] == 0).double().mean()) < 0.7


@pytest.mark.parametrize(("cell", "dropped"), [("gru-cho", {"wh.weight", "wg.weight"}), ("mingru", set())])
def test_weight_drop_finds_the_recurrent_matrices(cell, dropped):
    rnn = layer(cell, weight_drop=0.5)
    rnn(sequence(4, 3))[0].sum().backward()
    assert {name for name, weight in rnn.cells[0].named_parameters() if not weight.grad.all()} == dropped


def test_weight_drop_leaves_the_stored_weights_alone_through_copies_and_saves():
    rnn, x = gw.Recurrent("lstm", 5, 12, weight_drop=0.5), sequence(4, 3)
    before = copy.deepcopy(rnn.state_dict())
    rnn(x.float())[0].sum().backward()
    file = io.BytesIO()
    torch.save(copy.deepcopy(rnn).double(), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded(x)
    assert list(loaded.state_dict()) == list(before) == list(layer().state_dict())
    assert_near(list(loaded.state_dict().values()), list(before.values()), 0)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"x": torch.zeros(4, 2, 6)}, "`x`"),
        ({"x": torch.zeros(4, 2, 5).double()}, "`x`"),
        ({"state": (torch.zeros(1, 2, 11),) * 2}, "`state` h"),
        ({"state": (torch.zeros(1, 2, 12), torch.zeros(1, 3, 12))}, "`state` c"),
        ({"state": (torch.zeros(1, 2, 12).double(),) * 2}, "`state` h"),
        ({"state": torch.zeros(1, 2, 12)}, "`state`"),
        ({"lengths": [5, 1]}, "`lengths`"),
        ({"lengths": [-1, 1]}, "`lengths`"),
        ({"lengths": [1.5, 1]}, "`lengths`"),
        ({"lengths": [1]}, "`lengths`"),
        ({"reset": torch.zeros(2, 4)}, "`reset`"),
        ({"timestamps": torch.zeros(4, 2)}, "`timestamps`"),
    ],
)
def test_a_bad_argument_is_named(arguments, named):
    with pytest.raises(gw.InputError, match=named):
        gw.Recurrent("lstm", 5, 12)(**{"x": torch.zeros(4, 2, 5)} | arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "fast"},
        {"num_layers": 0},
        {"dropout": 2},
        {"zoneout": {"q": 0.1}},
        {"locked_dropout": 0.3},
    ],
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(gw.InputError, match=next(iter(options))):
        layer(**options)


@pytest.mark.parametrize("shape", [(4, 0), (0, 2)])
def test_no_rows_or_no_steps(shape):
    y, (h, _) = layer(num_layers=2)(sequence(*shape))
    assert (y.shape, h.shape) == ((*shape, 12), (2, shape[1], 12))


def test_strided_and_expanded_tensors():
    x = torch.randn(10, 3, 8, dtype=torch.float64)[::2].permute(2, 1, 0)
    assert_routes_agree(layer(), x, (x.new_ones(1).expand(1, 3, 12), x.new_ones(12, 3, 1).permute(2, 1, 0)))


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 100, 1e-8])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_extreme_inputs_give_what_torch_gives(cell, value):
    x = torch.randn(4, 3, 37)
    x[1, 1, 2] = value
    assert_routes_agree(gw.Recurrent(cell, 37, 52), x)


def test_memory_is_linear_in_training_and_inference_keeps_no_tape(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_POOLED_BYTES", 0)
    monkeypatch.setattr(launch.pool, "_free", [])
    monkeypatch.setattr(launch.pool, "_size", 0)
    rnn = gw.Recurrent("lstm", 37, 52)

    def peak(steps, training):
        with torch.set_grad_enabled(training):
            rnn(torch.zeros(1, 8, 37))
            tracemalloc.start()  # It sees what kernels allocate, large outputs included.
            rnn(torch.zeros(steps, 8, 37))
            size = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return size

    assert peak(5000, True) < 10.5 * peak(500, True)
    assert peak(5000, False) < 1.3 * (5000 * 8 * 52 * 4)  # The output, and little else.


def test_changing_the_output_in_place_leaves_the_gradient_right():
    rnn, x = layer(), sequence(4, 3)
    assert_near(gradients(rnn(x)[0].mul_(2).sum(), rnn), gradients(2 * rnn(x)[0].sum(), rnn), 1e-12)


def test_a_copy_has_its_own_weights():
    rnn, x = layer(), sequence(4, 3)
    expected = results(rnn, x)
    other = copy.deepcopy(rnn)
    torch.nn.init.zeros_(rnn.cells[0].wh.weight)
    assert_near(results(other, x), expected, 0)
