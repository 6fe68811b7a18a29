import math

import pytest
import torch
from torch.nn import functional as F

from gatewright.training.averaging import Average
from gatewright.training.optimizer import Optimizer
from gatewright.training.settings import Settings


def weights():
    torch.manual_seed(1)
    return {"table": torch.randn(9, 4, requires_grad=True), "bias": torch.randn(4, requires_grad=True)}


def backward(named, rows, sparse):
    (F.embedding(torch.tensor(rows), named["table"], sparse=sparse) + named["bias"]).pow(2).sum().backward()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("clip", [0.0, 0.5])
@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_updates_equal_torchs_optimisers(name, clip, sparse):
    ours, theirs = weights(), weights()
    optimizer = Optimizer(ours, Settings(optimizer=name, clip=clip, weight_decay=0.1, beta2=0.999))
    groups = [
        {"params": [theirs["table"]], "weight_decay": 0.1},
        {"params": [theirs["bias"]], "weight_decay": 0},
    ]
    reference = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name](
        groups, 0.05
    )
    for rows in ([1, 1, 3], [0, 8], [3, 4, 4, 4]):
        backward(ours, rows, sparse)
        norm = optimizer.step(0.05)
        reference.zero_grad()
        backward(theirs, rows, False)
        assert norm == pytest.approx(float(torch.nn.utils.clip_grad_norm_(theirs.values(), clip or math.inf)))
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_a_faster_embedding_equals_a_group_of_its_own_with_the_same_decay_in_a_step():
    ours, theirs = weights(), weights()
    optimizer = Optimizer(
        {"embedding": ours["table"], "bias": ours["bias"]},
        Settings(embedding_rate=4, weight_decay=0.2, clip=0, beta2=0.999),
    )
    groups = [{"params": [theirs["table"]], "lr": 0.2, "weight_decay": 0.05}, {"params": [theirs["bias"]]}]
    reference = torch.optim.AdamW(groups, 0.05, weight_decay=0)
    for rows in ([1, 1, 3], [0, 8]):
        backward(ours, rows, True)
        optimizer.step(0.05)
        reference.zero_grad()
        backward(theirs, rows, False)
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_sparse_adam_moves_used_rows_as_dense_adam_does_and_no_others():
    lazy, dense, before = weights(), weights(), weights()
    for named, sparse in ((lazy, True), (dense, False)):
        optimizer = Optimizer(named, Settings(sparse=sparse, weight_decay=0.1))
        for _ in range(3):
            backward(named, [2, 5, 5], True)
            optimizer.step(0.1)
    torch.testing.assert_close(lazy["table"][[2, 5]], dense["table"][[2, 5]])
    assert torch.equal(lazy["table"][6:], before["table"][6:])


def test_a_gradient_that_is_not_finite_changes_nothing():
    named = weights()
    backward(named, [1], True)
    named["bias"].grad[0] = math.nan
    assert math.isnan(Optimizer(named, Settings()).step(0.1))
    torch.testing.assert_close(named, weights(), rtol=0, atol=0)


def test_the_average_stands_in_for_the_weights_and_hands_them_back():
    weight = torch.zeros(2, requires_grad=True)
    average = Average({"w": weight})
    for value in (1.0, 2.0, 6.0):
        weight.data.fill_(value)
        average.update()
    with average.applied():
        assert weight.tolist() == [3.0, 3.0]
    assert weight.tolist() == [6.0, 6.0]
