"""Each way of writing a step, compiled and compared with torch in float64."""

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from reference import assert_routes_agree, cell_of
from torch.nn import functional as F

import gatewright as gw


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def in_place(s, a, b, h):
    out = torch.empty_like(h)
    out[:, :5] = a[:, :5].sigmoid()
    out[:, 5:] = b[:, 5:]
    out += h
    out[:, 0] *= 2
    return out.tanh_()


def heads(x):
    return x.view(len(x), 3, -1)


def total(*functions):
    """Several functions in one cell, each with its own weight, to spare compilations."""
    return lambda s, a, b, h: sum(f(3 * a) * (index + 1) / 10 for index, f in enumerate(functions)).tanh()


STEPS = {
    "relus": total(
        F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.celu, lambda x: F.elu(x.clone(), 0.5, True)
    ),
    "smooth": total(
        F.silu, F.mish, F.softplus, F.logsigmoid, F.softsign, F.tanhshrink, lambda x: F.softplus(x, 2, 1)
    ),
    "gelu": total(F.gelu, lambda x: F.gelu(x, approximate="tanh"), torch.erf),
    "hard": total(
        F.hardtanh, F.hardsigmoid, F.hardswish, F.softshrink, F.hardshrink, lambda x: F.threshold(x, 0.1, 2)
    ),
    "exponentials": total(torch.expm1, torch.exp2, torch.sinh, torch.cosh, torch.asinh, lambda x: 2**x),
    "logarithms": total(
        *(lambda x, f=f: f(x.abs() + 0.1) for f in (torch.log, torch.log2, torch.log10, torch.log1p))
    ),
    "circular": total(torch.sin, torch.cos, torch.atan, lambda x: (x / 9).tan(), lambda x: (x / 9).atanh()),
    "rounding": total(torch.floor, torch.ceil, torch.round, torch.trunc, torch.frac, torch.sign, torch.sgn),
    "modulo": total(
        lambda x: x % 0.7, lambda x: x % -0.7, lambda x: x.fmod(0.3), lambda x: (x // 0.3).detach()
    ),
    "powers": total(torch.square, lambda x: x**3, lambda x: (x.abs() + 1) ** -1.5, lambda x: x.abs() ** 0.3),
    "roots": total(*(lambda x, f=f: f(x * x + 1) for f in (torch.sqrt, torch.rsqrt, torch.reciprocal))),
    "rarer": total(
        torch.nan_to_num,
        lambda x: x.sigmoid().logit(),
        lambda x: x.detach().heaviside(x.detach()),
        lambda x: torch.mul(*torch.var_mean(x, 1, keepdim=True)) * x,
    ),
    "learned power": lambda s, a, b, h: a.sigmoid() ** s.vector * s.vector**b,
    "prelu": lambda s, a, b, h: F.prelu(a, s.vector) + F.prelu(b, s.scalar[None]),
    "glu": lambda s, a, b, h: F.glu(torch.cat([a, b], -1)),
    "fused": lambda s, a, b, h: (
        torch.lerp(h, a, b.sigmoid()).addcmul(a, b, value=0.3).addcdiv(a, b.exp()).tanh()
    ),
    "extremes": lambda s, a, b, h: (
        torch.max(a, b) * torch.minimum(h, b) + a.clamp(-0.2, 0.3) + b.clamp(min=h)
    ),
    "logic": lambda s, a, b, h: torch.where(
        (a > 0) & ~(b < h) | (a < -0.5) ^ (b >= 0.2), a, b.masked_fill(a <= b, 2)
    ),
    "casts": lambda s, a, b, h: (a > 0).double() * b + (3 * a).long() + b.isnan() + (a.float() > 0.1),
    "logaddexp": lambda s, a, b, h: torch.logaddexp(a, b) - b.logsumexp(-1, keepdim=True),
    "softmax": lambda s, a, b, h: a.softmax(-1) * b.log_softmax(1),
    "moments": lambda s, a, b, h: (
        (a - a.mean(-1, keepdim=True)) / a.std(-1, keepdim=True) * b.var(1, False, True)
    ),
    "amax": lambda s, a, b, h: a - b.amax(-1, keepdim=True) * a.amin(1)[:, None],
    "max of a row": lambda s, a, b, h: a - b.max(-1, keepdim=True).values * a.min(1)[0][:, None],
    "norms": lambda s, a, b, h: F.normalize(a) + b / b.norm(1, -1, True) + F.rms_norm(b, [12], s.vector),
    "layer norm": lambda s, a, b, h: (
        F.layer_norm(a, [12]) + F.layer_norm(heads(b), [4], s.vector[:4]).flatten(1)
    ),
    "group norm": lambda s, a, b, h: F.group_norm(a, 3, s.vector, 2 * s.vector),
    "running sums": lambda s, a, b, h: torch.cat([a[:, :5], b[:, 5:].exp()], 1).cumsum(-1).tanh(),
    "heads": lambda s, a, b, h: (heads(a).softmax(-1) * heads(b).sum(-1, keepdim=True)).reshape(h.shape),
    "across heads": lambda s, a, b, h: (torch.stack([a, b, h], 1).softmax(1) * torch.stack([b, h, a], 1)).sum(
        1
    ),
    "stacked first": lambda s, a, b, h: torch.stack([a, b]).tanh().mean(0),
    "shuffles": lambda s, a, b, h: a.roll(1, -1) * F.pad(b[:, 2:], (1, 1), value=0.5) + h[:, :4].repeat(1, 3),
    "split": lambda s, a, b, h: torch.cat(torch.cat([a, b], 1).split([3, 9, 9, 3], 1)[1::2], 1).tanh(),
    "columns": lambda s, a, b, h: a * b[:, 3].unsqueeze(1) + s.matrix[:, 2] + s.matrix.diagonal(),
    "in place": in_place,
    "bare matrix": lambda s, a, b, h: (a @ s.matrix + (s.matrix @ b.T).T + F.linear(h, s.matrix)).tanh(),
    "low rank": lambda s, a, b, h: (a @ s.matrix[:, :2] @ s.matrix[:2]).tanh(),
    "vector product": lambda s, a, b, h: b * (a @ s.vector).sigmoid()[:, None],
    "shared blocks": lambda s, a, b, h: (heads(a) @ s.matrix[:4, :4]).flatten(1).tanh(),
    "einsum": lambda s, a, b, h: torch.einsum("bnd,nde->bne", heads(a), s.matrix[:4].view(3, 4, 4)).flatten(
        1
    ),
    "attention": lambda s, a, b, h: (heads(a) @ heads(b).mT).softmax(-1).bmm(heads(b)).flatten(1),
    "derived weights": lambda s, a, b, h: (
        (a @ (s.matrix.triu() / s.matrix.norm())).tanh() * s.vector.softmax(0)
    ),
    "constants": lambda s, a, b, h: a * torch.linspace(0, 1, 12) + torch.ones_like(b) * torch.tensor(0.5),
    "expanded weights": lambda s, a, b, h: a * (2 * s.vector.expand(len(a), -1)) + s.vector.repeat(len(a), 1),
    "scalar weight": lambda s, a, b, h: s.scalar * a.tanh() + (1 - s.scalar) * h,
    "detached": lambda s, a, b, h: a * b.detach().sigmoid(),
    "custom function": lambda s, a, b, h: (
        StraightThrough.apply(3 * a) @ StraightThrough.apply(3 * s.matrix)
    ).tanh(),
    "dropout": lambda s, a, b, h: (
        F.dropout(a, 0.3) + 0.1 * torch.randn_like(b) + F.dropout(h, 0.5) * torch.bernoulli(a.sigmoid())
    ),
    "no recurrence": lambda s, a, b, h: torch.zeros_like(h) + s.vector,
    "identity": lambda s, a, b, h: h,
}


@pytest.mark.parametrize("name", STEPS)
def test_step_equals_torch(name):
    rnn = gw.Recurrent(cell_of(STEPS[name]), 5, 12).double()
    assert_routes_agree(rnn, torch.randn(4, 3, 5).double(), (torch.randn(1, 3, 12).double(),), tolerance=1e-9)


SCATTERED = {
    "flip": lambda s, a, b, h: a.flip(1) * b,
    "every other": lambda s, a, b, h: torch.cat([a[:, ::2], b[:, 1::2]], 1).tanh() @ s.matrix,
    "interleaved gates": lambda s, a, b, h: torch.mul(
        *torch.cat([a, b], 1).view(len(a), -1, 2).tanh().unbind(-1)
    ),
    "maxout": lambda s, a, b, h: torch.cat([a, b], 1).view(len(a), -1, 2).max(-1).values,
    "repeated": lambda s, a, b, h: a[:, :20].softmax(1).cumsum(1).repeat_interleave(2, 1) * b,
    "synapses": lambda s, a, b, h: (h[:, :5, None] * s.matrix[:5] + a[:, None]).sigmoid().mean(1),
    "hard choice": lambda s, a, b, h: (
        torch.zeros_like(a).scatter(1, a.argmax(1, True), 1) + b.gather(1, a.argmin(1, True))
    ),
}


@pytest.mark.parametrize("name", SCATTERED)
def test_scattered_columns_equal_torch(name):
    rnn = gw.Recurrent(cell_of(SCATTERED[name]), 5, 40).double()
    assert_routes_agree(rnn, torch.randn(4, 3, 5).double(), (torch.randn(1, 3, 40).double(),), tolerance=1e-9)


UNARY = [
    lambda s, x: x.tanh(),
    lambda s, x: x.sigmoid(),
    lambda s, x: x @ s.matrix,
    lambda s, x: F.linear(x, s.matrix, s.vector),
    lambda s, x: x.softmax(-1),
    lambda s, x: x - x.mean(-1, keepdim=True),
    lambda s, x: x.roll(1, 1),
    lambda s, x: x.flip(1),
    lambda s, x: x.cumsum(1) / x.shape[1],
    lambda s, x: x * s.scalar,
]
BINARY = [
    torch.add,
    torch.mul,
    lambda a, b: torch.where(a > 0.01, a, b),
    lambda a, b: torch.cat([a[:, :2], b[:, 2:]], 1),
    lambda a, b: a * b[:, -1:],
]
MOVES = st.tuples(st.sampled_from(UNARY), st.sampled_from(BINARY), st.integers(0, 9), st.integers(0, 9))


def check_random_cell(moves, inputs, units, lengths, reverse):
    class Random(gw.Cell):
        state = ("h", "c")
        output = "y"

        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.own = cell_of(None, 1)(input_size, hidden_size)

        def forward(self, x, h, c):
            values = [self.own.wx(x), h, c]
            for unary, binary, left, right in moves:
                values.append(
                    binary(unary(self.own, values[left % len(values)]), values[right % len(values)])
                )
            return values[-1], values[-2].tanh(), values[len(moves) // 2].tanh()

    rnn = gw.Recurrent(Random, inputs, units, bidirectional=reverse).double()
    x = torch.randn(inputs, len(lengths), 2 * max(lengths) + 1).double().permute(2, 1, 0)[::2]
    state = tuple(torch.randn(2, 1 + reverse, len(lengths), units).double())
    assert_routes_agree(rnn, x, state, lengths=lengths, tolerance=1e-9)


RANDOM_CELLS = (
    st.lists(MOVES, min_size=2, max_size=8),
    st.integers(1, 20),
    st.integers(3, 40),
    st.lists(st.integers(0, 6), min_size=1, max_size=9),
    st.booleans(),
)


@settings(max_examples=25, phases=[Phase.generate])
@given(*RANDOM_CELLS)
def test_random_cells_equal_torch(moves, inputs, units, lengths, reverse):
    check_random_cell(moves, inputs, units, lengths, reverse)


@pytest.mark.slow
@settings(max_examples=300, phases=[Phase.generate])
@given(*RANDOM_CELLS)
def test_many_random_cells_equal_torch(moves, inputs, units, lengths, reverse):
    check_random_cell(moves, inputs, units, lengths, reverse)
