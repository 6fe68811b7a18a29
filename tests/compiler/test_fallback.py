"""What does not compile still gives the right result, and says why."""

import random

import pytest
import torch
from reference import assert_near, cell_of, results
from torch.nn import functional as F

import gatewright as gw

OUTSIDE = torch.nn.Parameter(torch.ones(4))


def counting(s, a, b, h):
    s.calls = getattr(s, "calls", 0) + 1
    return a.tanh()


def changing_a_weight(s, a, b, h):
    s.vector.data.clamp_(max=10)
    return a.tanh()


class ClippedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.1, 0.1)


class AveragedGradient(ClippedGradient):
    @staticmethod
    def backward(ctx, gradient):
        return gradient / len(gradient)


REFUSED = {
    "`sort` is not among": lambda s, a, b, h: a.sort(-1).values,
    "`bool` turns a tensor into a Python value": lambda s, a, b, h: a if b[0, 0] > -100 else b,
    "`tolist` turns": lambda s, a, b, h: a * s.vector.tolist()[0],
    "`mean` mixes the rows": lambda s, a, b, h: a - a.mean(0),
    "`add` mixes the rows": lambda s, a, b, h: a + b.roll(1, 0),
    "the step mixes the rows": lambda s, a, b, h: a.flip(0),
    "`sum` mixes the rows": lambda s, a, b, h: a * b.sum(),
    "mixes the rows of the batch at": lambda s, a, b, h: a / torch.ones_like(b).sum(0),
    "depends on the batch size": lambda s, a, b, h: a / len(a),
    "differs from call to call": lambda s, a, b, h: a + 0 * (b * random.random()),
    "changes an attribute": counting,
    "changes a weight": changing_a_weight,
    "trains a tensor that is no attribute": lambda s, a, b, h: a * OUTSIDE,
    "draws numbers that all rows share": lambda s, a, b, h: a @ F.dropout(s.matrix),
    "depends on a weight's values": lambda s, a, b, h: a * s.vector[s.vector > 0.6].sum(),
    "depends on the input or the state": lambda s, a, b, h: s.matrix[a.argmax(1)],
    "`native_batch_norm` is not": lambda s, a, b, h: F.batch_norm(a, None, None, training=True),
    "`div` depends on the batch size": lambda s, a, b, h: AveragedGradient.apply(a),
    "as another dtype": lambda s, a, b, h: a * (b.detach().view(torch.int32) < -5),
    "or sign": lambda s, a, b, h: torch._neg_view(a).tanh(),
    "is applied to a sum over the batch": lambda s, a, b, h: a @ ClippedGradient.apply(s.matrix),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_auto_warns_once_and_compiled_raises(reason):
    rnn, x = gw.Recurrent(cell_of(REFUSED[reason]), 3, 4, num_layers=2), torch.randn(3, 2, 3)
    with pytest.warns(gw.EagerWarning, match=reason) as caught:
        ours = results(rnn, x)
    assert len(caught) == 1
    assert_near(results(rnn, x), ours, 0)
    assert reason in rnn.explain()
    rnn.backend = "eager"
    assert_near(ours, results(rnn, x), 0)
    rnn.backend = "compiled"
    with pytest.raises(gw.CompileError, match=reason):
        rnn(x)


def test_the_warning_names_the_line_and_points_at_the_caller():
    step = REFUSED["`sort` is not among"]
    with pytest.warns(gw.EagerWarning, match=f"test_fallback.py:{step.__code__.co_firstlineno}") as caught:
        gw.Recurrent(cell_of(step), 3, 4)(torch.randn(3, 2, 3))
    assert caught[0].filename == __file__


def test_hooks_run_at_every_step():
    rnn, seen = gw.Recurrent("gru", 3, 4), []
    rnn(torch.randn(5, 2, 3))
    rnn.cells[0].wh.register_forward_hook(lambda *_: seen.append(1))
    with pytest.warns(gw.EagerWarning, match="hooks"):
        rnn(torch.randn(5, 2, 3))
    assert len(seen) == 5


def test_a_gradient_hook_on_a_weight_applies_once():
    rnn, x = gw.Recurrent("gru", 3, 4, backend="compiled"), torch.randn(5, 2, 3)
    rnn.cells[0].wh.weight.register_hook(lambda gradient: 2 * gradient)
    ours = results(rnn, x)
    rnn.backend = "eager"
    assert_near(ours, results(rnn, x), 1e-5)


def test_a_mistake_in_the_step_is_reported_as_itself():
    with pytest.raises(RuntimeError, match="must match the size"):
        gw.Recurrent(cell_of(lambda s, a, b, h: a + b[:, :3]), 3, 4)(torch.randn(3, 2, 3))


def test_half_precision_runs_eagerly():
    rnn = gw.Recurrent("gru", 3, 4).bfloat16()
    with pytest.warns(gw.EagerWarning, match="bfloat16"):
        assert rnn(torch.randn(3, 2, 3).bfloat16())[0].dtype == torch.bfloat16
