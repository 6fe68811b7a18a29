import copy
import pickle

import pytest
import torch
from reference import as_tuple, assert_near, results
from torch.nn.utils.rnn import pack_padded_sequence

import gatewright as gw

CASES = [
    ("LSTM", {}),
    ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.3}),
    ("LSTM", {"num_layers": 2, "proj_size": 3, "bias": False}),
    ("GRU", {"num_layers": 2, "bidirectional": True}),
    ("RNN", {}),
    ("RNN", {"nonlinearity": "relu", "bias": False}),
]


def pair(name, options):
    theirs = getattr(torch.nn, name)(5, 12, **options, dtype=torch.float64)
    ours = getattr(gw, name)(5, 12, **options, dtype=torch.float64)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    ours.backend = "compiled"
    return ours, theirs


@pytest.mark.parametrize(("name", "options"), CASES)
def test_results_and_gradients_are_torchs(name, options):
    ours, theirs = pair(name, options)
    for x in torch.randn(4, 3, 5).double(), torch.randn(4, 5).double():
        assert_near(results(ours, x), results(theirs, x), 1e-12)
        state = theirs(x)[1]
        assert_near([ours.eval()(x, hx=state)[0]], [theirs.eval()(x, hx=state)[0]], 1e-12)


@pytest.mark.parametrize(("name", "options"), CASES[1:4])
def test_packed_sequences_are_torchs(name, options):
    ours, theirs = (layer.eval() for layer in pair(name, options))
    x = pack_padded_sequence(torch.randn(4, 3, 5).double(), [2, 4, 3], enforce_sorted=False)
    state = theirs(x)[1]
    (y, last), (expected, expected_last) = ours(x, state), theirs(x, state)
    assert_near([*y, *as_tuple(last)], [*expected, *as_tuple(expected_last)], 1e-12)


def test_one_seed_gives_torchs_weights_and_copies_keep_them():
    theirs = torch.nn.GRU(5, 12)
    torch.manual_seed(0)
    ours, x = gw.GRU(5, 12), torch.randn(4, 3, 5)
    assert isinstance(ours, torch.nn.GRU)
    for layer in ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert_near(layer(x), theirs(x), 1e-6)
