"""The layer inside the rest of torch gives what the eager route gives."""

import pytest
import torch
from reference import assert_near
from torch.autograd import forward_ad, grad
from torch.utils.checkpoint import checkpoint

import gatewright as gw


def twice(rnn, x):
    loss = rnn(x)[0].square().sum()
    return grad(loss, x, retain_graph=True) + grad(loss, x)


def in_eval_mode(rnn, x):
    return grad(rnn.eval()(x)[0].sum(), [x, *rnn.parameters()])


def gradient_penalty(rnn, x):
    y = rnn(x, rnn(x)[1])[0]  # The state depends on the same weights.
    slopes = grad(y.square().sum(), [x, *rnn.parameters()], create_graph=True)
    return grad(sum(slope.square().sum() for slope in slopes) + y.sum(), list(rnn.parameters()))


def mapped(rnn, x):
    return [torch.vmap(lambda one: rnn(one)[0], in_dims=1)(x)]


def per_sample_gradients(rnn, x):
    def loss(weights, one):
        return torch.func.functional_call(rnn, weights, one)[0].sum()

    return list(torch.vmap(torch.func.grad(loss), (None, 1))(dict(rnn.named_parameters()), x).values())


def batched_gradients(rnn, x):
    return [torch.autograd.functional.jacobian(lambda x: rnn(x)[0], x, vectorize=True)]


def forward_mode(rnn, x):
    with forward_ad.dual_level():
        return [forward_ad.unpack_dual(rnn(forward_ad.make_dual(x, torch.ones_like(x)))[0]).tangent]


def autocast(rnn, x):
    with torch.autocast("cpu"):
        y = rnn(x.bfloat16())[0]
    return [y, *grad(y.sum(), list(rnn.parameters()))]


def checkpointed(rnn, x):
    return grad(checkpoint(lambda x: rnn(x)[0], x, use_reentrant=False).sum(), [x, *rnn.parameters()])


def inference_mode(rnn, x):
    with torch.inference_mode():
        y = rnn(x.clone())[0]
    return [y, *grad(rnn(x)[0].sum(), x)]


def parametrized(rnn, x):
    torch.nn.utils.parametrizations.weight_norm(rnn.cells[0].wh)
    return grad(rnn(x)[0].sum(), list(rnn.parameters()))


def sign_of_output(rnn, x):
    return grad(rnn(x)[0].sgn().sum() + x.sum(), x)


def torch_compile(rnn, x):
    y = torch.compile(lambda x: rnn(x.sin())[0] * 2, backend="aot_eager")(x)
    return [y, *grad(y.sum(), [x, *rnn.parameters()])]


def exported(rnn, x):
    return [torch.export.export(rnn, (x,), strict=strict).module()(x + 1)[0] for strict in (False, True)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute of a Tensor")
@pytest.mark.parametrize(
    "use",
    [
        *(
            twice,
            in_eval_mode,
            gradient_penalty,
            mapped,
            per_sample_gradients,
            batched_gradients,
            forward_mode,
        ),
        *(autocast, checkpointed, inference_mode, parametrized, sign_of_output, torch_compile, exported),
    ],
)
def test_use_agrees_with_the_eager_route(use):
    def run(backend):
        torch.manual_seed(0)
        return use(gw.Recurrent("lstm", 37, 52, backend=backend), torch.randn(3, 2, 37, requires_grad=True))

    assert_near(run("compiled"), run("eager"), 1e-2 if use is autocast else 1e-5)


def test_the_backward_pass_never_reads_other_weights_than_the_forward_pass():
    rnn, x = gw.Recurrent("lstm", 37, 52), torch.randn(3, 2, 37, requires_grad=True)
    weight, loss = rnn.cells[0].wh.weight, rnn(x)[0].sum()
    expected = grad(loss, x, retain_graph=True)
    weight.data = torch.zeros(2, 2)
    assert_near(grad(loss, x, retain_graph=True), expected, 0)
    torch.nn.init.ones_(weight)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
