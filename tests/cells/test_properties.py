"""What is known of the cells apart from their equations: sizes, identities, limits and starting values."""

import copy
import math
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gatewright.cells import BUILT_IN, resolve

N, H = 5, 12  # inputs, units
G = H * (N + H + 1)


def build(text, *sizes):
    return resolve(text).build(*(sizes or (N, H))).double()


def run(cell, xs):
    state, outputs = cell.initial_state(xs[0]), []
    for x in xs:
        result = cell(x, *state)
        state = result[-len(state) :]
        outputs.append(result[0])
    return torch.stack(outputs)


def assign(parameter, value):
    parameter.detach().copy_(value)


@pytest.fixture
def xs():
    return torch.randn(9, 3, N, dtype=torch.float64)


@pytest.mark.parametrize(
    ("text", "count"),
    {
        "elman": G,
        "lstm": 4 * G,
        "lstm(proj_size=7)": 4 * H * (N + 7 + 1) + 7 * H,
        "peephole": 4 * G + 3 * H,
        "gru-cho": 3 * G,
        "gru": 3 * G + H,
        "elstm": 3 * G,
        "coupled": 3 * G,
        "cifg": 3 * G,
        "cifg(peepholes=true)": 3 * G + 2 * H,
        "slim1": G + 3 * H * (H + 1),
        "slim2": G + 3 * H**2,
        "slim3": G + 3 * H,
        "phased": 4 * G + 3 * H,
        "phased(peepholes=true)": 4 * G + 6 * H,
        "hyper": 4 * G + 4 * 128 * (N + H + 129) + 12 * 16 * (128 + H) + 8 * 16 + 10 * H + 10 * 128,
        "hyper(hyper_size=6, embedding_size=2, layer_norm=false)": 4 * G
        + 24 * (N + H + 7)
        + 24 * (6 + H)
        + 16,
        "depth-adaptive": 2 * (4 * H + 1) * (H + 1) + (4 * H + 1) * N,
        "depth-gated": 4 * G + 3 * H + 2 * H * N + 2 * H,
        "clockwork": H * (N + 1) + H**2 * 5 / 8,
        "multiplicative": 4 * G + H * (N + H),
        "layernorm": 4 * G + 18 * H,
        "mogrifier": 4 * G + 5 * N * H + 3 * N + 2 * H,
        "mogrifier(rounds=4, rank=3)": 4 * G + 4 * 3 * (N + H) + 2 * N + 2 * H,
        "slstm": 4 * H * (N + H / 4 + 1),
        "mingru": 2 * H * (N + 1),
        "minlstm": 3 * H * (N + 1),
        "sru": 4 * H * N + 4 * H,
        "indrnn": H * (N + 2),
    }.items(),
)
def test_parameter_count(text, count):
    assert sum(p.numel() for p in build(text).parameters()) == count


def test_parameter_counts_that_depend_on_the_place_or_on_training():
    assert sum(p.numel() for p in build("depth-gated", N, H, 1, 2).parameters()) == 4 * G + H * N + 6 * H
    assert sum(p.numel() for p in build("sru", H, H).parameters()) == 3 * H * H + 4 * H
    for text, trained in [("phased", 2 * H), ("phased(learn_ratio=true)", 3 * H)]:
        assert sum(p.numel() for p in build(text).parameters() if p.requires_grad) == 4 * G + trained


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_parameter_gets_a_gradient(name, xs):
    cell = build(name)
    trained = [p for p in cell.parameters() if p.requires_grad]
    for parameter in trained:
        assign(parameter, parameter + 0.1 * torch.randn_like(parameter))
    for gradient in torch.autograd.grad(run(cell, xs).square().sum(), trained):
        assert gradient.isfinite().all()
        assert gradient.any()


@pytest.mark.parametrize("text", [*BUILT_IN, "multiplicative(weight_norm=true)"])
def test_copies_give_the_same_outputs_in_float32(text, xs):
    cell = resolve(text).build(N, H)
    expected = run(cell, xs.float())
    assert expected.dtype == torch.float32
    for twin in (copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        assert torch.equal(run(twin, xs.float()), expected)


@pytest.mark.parametrize(
    ("text", "make"),
    [
        ("lstm", nn.LSTMCell),
        ("gru", nn.GRUCell),
        ("elman", nn.RNNCell),
        ("elman(activation=relu)", lambda *sizes: nn.RNNCell(*sizes, nonlinearity="relu")),
    ],
)
def test_cell_equals_torchs(text, make, xs):
    cell, theirs = build(text), make(N, H).double()
    assign(cell.wx.weight, theirs.weight_ih)
    assign(cell.wh.weight, theirs.weight_hh)
    assign(cell.wx.bias, theirs.bias_ih + theirs.bias_hh)
    if text == "gru":
        assign(cell.wx.bias[2 * H :], theirs.bias_ih[2 * H :])
        assign(cell.inner_bias, theirs.bias_hh[2 * H :])
    state = None
    for x, ours in zip(xs, run(cell, xs), strict=True):
        state = theirs(x, state)
        assert_close(ours, state[0] if text == "lstm" else state)


@pytest.mark.parametrize("text", ["peephole", "mogrifier", "mogrifier(rank=2)", "mogrifier(rounds=0)"])
def test_cell_is_the_lstm_when_its_own_weights_are_zero(text, xs):
    cell, lstm = build(text), build("lstm")
    for parameter in cell.parameters():
        nn.init.zeros_(parameter)
    cell.load_state_dict(lstm.state_dict(), strict=False)
    assert_close(run(cell, xs), run(lstm, xs))


def test_coupled_is_cifg_with_its_gate_negated_and_no_output_tanh(xs):
    coupled, cifg = build("coupled"), build("cifg")
    cifg.load_state_dict({key: torch.cat([-w[:H], w[H:]]) for key, w in coupled.state_dict().items()})
    state = torch.randn(2, 3, H).double()
    (h, c), (their_h, their_c) = coupled(xs[0], *state), cifg(xs[0], *state)
    assert_close(c, their_c)
    assert_close(h / c * c.tanh(), their_h)


def test_coupled_stays_within_one(xs):
    assert run(build("coupled"), 100 * xs.repeat(10, 1, 1)).abs().max() <= 1


@pytest.mark.parametrize(
    "name", ["lstm", "peephole", "cifg", "coupled", "elstm", "slim1", "slim3", "multiplicative", "mogrifier"]
)
def test_forget_bias_sets_how_much_is_kept(name):
    cell = build(f"{name}(forget_bias=2)")
    for key, parameter in cell.named_parameters():
        if key in ("pi", "pf"):
            nn.init.zeros_(parameter)
    x = torch.zeros(1, N).double()
    h, c = cell.initial_state(x)
    assert_close(cell(x, h, c + 1)[1] - cell(x, h, c)[1], torch.sigmoid(c + 2))


def test_clockwork_modules_hold_between_ticks_and_ignore_faster_ones(xs):
    cell = build("clockwork")
    changed = run(cell, xs).diff(dim=0, prepend=torch.zeros(1, 3, H)) != 0
    assert changed[:, 0, ::3].tolist() == [[t % period == 0 for period in (1, 2, 4, 8)] for t in range(9)]
    h, t = cell.initial_state(xs[0, :1])
    reads = torch.autograd.functional.jacobian(lambda h: cell(xs[0, :1], h, t)[0], h).view(H, H) != 0
    assert torch.equal(reads, torch.kron(torch.ones(4, 4).triu(), torch.ones(3, 3)).bool())


def test_counters_stay_exact_where_float32_would_stall():
    x = torch.randn(1, N)
    clockwork, phased = resolve("clockwork").build(N, H), resolve("phased(open_ratio=1)").build(N, H)
    h, t = clockwork.initial_state(x)
    assert clockwork(x, h, t + 7)[1] == 0
    nn.init.constant_(phased.period, 8)
    h, c, t = phased.initial_state(x)
    late = phased(x, h, c, t + 2**30 + 3)
    assert late[2].item() == 2**30 + 4
    assert_close(late[0], phased(x, h, c, t + 3)[0])


def test_phased_gives_the_period_its_true_gradient(xs):
    cell = build("phased(open_ratio=0.7, max_period=10)")
    h, c, t = cell.initial_state(xs[0])

    def step(period):
        return torch.func.functional_call(cell, {"period": period}, (xs[0], h, c, t + 50))[0]

    assert torch.autograd.gradcheck(step, cell.period)


@pytest.mark.parametrize("name", ["slstm", "minlstm"])
def test_huge_gates_give_finite_outputs_and_gradients(name, xs):
    xs = (1e4 * xs).float().requires_grad_()
    outputs = run(resolve(name).build(N, H), xs)
    assert outputs.isfinite().all()
    assert torch.autograd.grad(outputs.sum(), xs)[0].isfinite().all()


def test_slstm_starts_each_fresh_row_by_itself(xs):
    cell = build("slstm")
    state = cell(xs[0], *cell.initial_state(xs[0]))
    mixed = cell(xs[1], *(s * torch.tensor([[0], [1], [1]]) for s in state))
    assert_close(mixed[2][0], torch.ones(H).double())
    assert_close(mixed[0][1:], cell(xs[1], *state)[0][1:])


@pytest.mark.parametrize(("layer", "power"), [(0, 0.3), (1, 0.95), (2, 1.6)])
def test_slstm_forget_bias_falls_within_each_head(layer, power):
    bias = build("slstm", N, H, layer, 3).wx.bias[H : 2 * H]
    assert bias.tolist() == pytest.approx([5, 5 - 12 * 0.5**power, -7] * 4, abs=1e-5)


def test_hyper_starts_with_scales_of_a_tenth_and_no_gradient_for_the_small_lstm(xs):
    cell = build("hyper")
    for scale in (cell.scale_x, cell.scale_h):
        assert_close(scale(torch.randn(1, 128).double()), torch.full((1, 4 * H), 0.1).double())
    assert not torch.autograd.grad(run(cell, xs).sum(), cell.small.wx.weight)[0].any()


def test_hyper_drops_out_only_in_training(xs):
    cell = build("hyper(dropout=0.5)")
    assert not torch.equal(run(cell, xs), run(cell, xs))
    assert torch.equal(run(cell.eval(), xs), run(cell, xs))


def test_recurrent_gates_start_orthogonal():
    for weight in (build("layernorm").wh.weight, build("hyper").main.wh.weight):
        gates = weight.view(4, H, H).float()
        assert_close(gates @ gates.mT, torch.eye(H).expand(4, H, H))


def test_weight_norm_starts_from_the_plain_cell(xs):
    plain, normed = build("multiplicative"), build("multiplicative(weight_norm=true)")
    plain.load_state_dict(normed.state_dict(), strict=False)
    assert_close(run(normed, xs).float(), run(plain, xs).float())


def test_indrnn_long_memory_applies_to_the_last_layer():
    first, last = (build("indrnn(bound=1.25, long_memory=true)", N, 200, layer, 2).u for layer in (0, 1))
    assert 0 <= first.min() < 0.8 <= last.min() <= last.max() <= 1.25


@pytest.mark.parametrize("name", ["elman", "lstm", "peephole", "gru", "gru-cho", "elstm", "slim1", "mingru"])
def test_weights_start_by_torchs_rule(name):
    for parameter in build(name, 2, 100).parameters():
        assert 0.9 < parameter.abs().max() * math.sqrt(100) <= 1 + 1e-6
