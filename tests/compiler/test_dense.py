import pytest
import torch
from reference import assert_near
from torch.nn import functional as F

from gatewright.compiler import dense


@pytest.fixture(autouse=True)
def compile_every_size(monkeypatch):
    monkeypatch.setattr(dense, "_LEAST_MULTIPLICATIONS", 0)


def with_gradients(y, leaves):
    return [y, *torch.autograd.grad(y, leaves, torch.linspace(-1, 2, y.numel()).view_as(y))]


@pytest.mark.parametrize("rows", [(1,), (5, 3), (700,)])
def test_linear_equals_torch(rows):
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(*rows, 33), (101, 33), (101,)]]
    assert_near(
        with_gradients(dense.linear(*leaves), leaves), with_gradients(F.linear(*leaves), leaves), 1e-5
    )


@pytest.mark.parametrize("rows", [1, 700])
def test_cross_entropy_equals_torch(rows):
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(rows, 33), (101, 33), (101,)]]
    leaves[2].data[100] = -torch.inf
    targets = torch.randint(100, (rows,))
    targets[1::7] = -100
    expected = F.cross_entropy(F.linear(*leaves), targets, reduction="none")
    ours = dense.linear_cross_entropy(*leaves, targets)
    assert_near(with_gradients(ours, leaves), with_gradients(expected, leaves), 1e-5)


@pytest.mark.parametrize("targets", [[3], [2**62], [0, 0], [[0]]])
def test_a_target_past_the_last_class_or_the_last_row_is_refused(targets):
    with pytest.raises(IndexError):
        dense.linear_cross_entropy(torch.ones(1, 2), torch.ones(3, 2), None, torch.tensor(targets))


def test_a_row_of_nan_spoils_its_own_loss_alone():
    hidden = torch.tensor([[1.0, 2], [torch.nan, 0], [torch.inf, 0], [torch.nan, 0]])
    losses = dense.linear_cross_entropy(hidden, torch.ones(3, 2), None, torch.tensor([0, 1, 2, -(2**62)]))
    assert_near([losses], [torch.tensor([3, torch.nan, torch.nan, 1]).log()], 1e-6)
