"""Each way of writing a step, compiled and compared with torch in float64."""

from functools import reduce

import pytest
import torch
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
    "complex weights": lambda s, a, b, h: (
        a * ((z := torch.complex(s.vector, -2 * s.vector).exp()) * z.conj()).real + b * z.conj().imag + z.imag
    ),
    "a long chain": lambda s, a, b, h: reduce(lambda a, _: 0.999 * a, range(1200), a).roll(6, 1),
    "inverse circular": lambda s, a, b, h: torch.atan2(a, b) + (a / 9).asin() * (b / 9).acos(),
    "products with zeros": lambda s, a, b, h: a.relu().cumprod(1) + heads(b.relu()).prod(1).repeat(1, 3),
    "masks": lambda s, a, b, h: (
        a.index_put((b < 0,), a.new_tensor(0.3)) * (b > 0.9).any(1, True) + (b > -1).all(1)[:, None]
    ),
    "fixed indices": lambda s, a, b, h: (
        a[:, [3, 3, *range(10)]].scatter_add(1, torch.tensor([[1, 1, 5]]).expand(len(a), -1), b[:, :3])
        * s.vector[torch.arange(12) // 2]
        + heads(b)[..., :3].diagonal(0, 1, 2).diag_embed().sum(1).repeat(1, 4)
    ),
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
