import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from gatewright.text import TokenIds
from gatewright.text.spool import Spool
from gatewright.training.batches import Windows
from gatewright.training.sampled_softmax import SampledSoftmax


def counting(tokens):
    ids = np.arange(tokens, dtype=np.uint16)
    return TokenIds(Spool([ids.tobytes()]), ids.dtype, np.ones(tokens, np.int64), tokens, False)


def test_unshuffled_windows_have_the_published_layout():
    windows, rows = Windows(counting(103), 4, 6, False, 0), torch.arange(100).view(4, 25)
    assert windows.steps_per_epoch == 4
    for step in range(8):
        inputs, targets, follows = windows[step]
        start = 6 * (step % 4)
        assert torch.equal(inputs.T, rows[:, start : start + 6])
        assert torch.equal(targets, inputs + 1)
        assert follows == (start > 0)


@given(st.integers(60, 1500), st.integers(1, 4), st.integers(1, 5), st.integers(0, 3))
def test_a_shuffled_epoch_repeats_no_token_and_carries_state_only_where_rows_go_on(
    tokens, batch, unroll, epoch
):
    windows = Windows(counting(tokens), batch, unroll, True, 7)
    seen, last = [], None
    for step in range(epoch * windows.steps_per_epoch, (epoch + 1) * windows.steps_per_epoch):
        inputs, targets, follows = windows[step]
        assert not follows or torch.equal(inputs[0], last)
        seen, last = seen + targets.flatten().tolist(), targets[-1]
    assert len(set(seen)) == len(seen) >= tokens - batch * (unroll + 1)


def test_ranks_share_out_the_rows_of_one_batch():
    whole = Windows(counting(500), 6, 5, True, 3)[40][0]
    for rank in range(2):
        assert torch.equal(Windows(counting(500), 6, 5, True, 3, rank, 2)[40][0], whole[:, rank::2])


@pytest.mark.parametrize(("head", "samples"), [(3, 5), (1, 1), (30, 4), (2, 10_000)])
def test_the_sampled_softmax_equals_a_masked_full_one(head, samples):
    softmax = SampledSoftmax(torch.arange(30, 0, -1), head, samples)
    leaves = [
        torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in [(40, 6), (30, 6), (30,)]
    ]
    targets, upstream = torch.randint(30, (40,)), torch.randn(40, dtype=torch.float64)
    torch.manual_seed(5)
    losses, _ = softmax.losses(*leaves, targets)
    torch.manual_seed(5)
    allowed = (torch.rand(30) < softmax.chance) | F.one_hot(targets, 30).bool()
    logits = (F.linear(*leaves) - softmax.chance.log()).masked_fill(~allowed, -torch.inf)
    expected = F.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(losses, expected)
    gradients = [gradient.to_dense() for gradient in torch.autograd.grad(losses, leaves, upstream)]
    torch.testing.assert_close(gradients, list(torch.autograd.grad(expected, leaves, upstream)))


def test_the_sampled_softmax_reports_a_loss_close_to_the_exact_one():
    softmax = SampledSoftmax(torch.arange(2000, 0, -1), 50, 300)
    inputs, targets = (
        (torch.randn(64, 8), 0.2 * torch.randn(2000, 8), torch.zeros(2000)),
        torch.randint(2000, (64,)),
    )
    reported = torch.stack([softmax.losses(*inputs, targets)[1].mean() for _ in range(50)]).mean()
    assert float(reported) == pytest.approx(float(F.cross_entropy(F.linear(*inputs), targets)), abs=0.03)
