"""The route to cuDNN, with torch's CPU layers in its place."""

import pytest
import torch
from reference import assert_near, perturb, results, warmed_state

import gatewright as gw
from gatewright.layers import cudnn, race


@pytest.fixture
def calls(monkeypatch):
    """The calls that reach cuDNN, which wins every race."""
    calls, scan = [], cudnn.scan
    monkeypatch.setattr(cudnn, "_has_cudnn", lambda x: True)
    monkeypatch.setattr(race, "_largest_batch_won", lambda *_: 0)
    monkeypatch.setattr(cudnn, "scan", lambda *arguments: calls.append(arguments) or scan(*arguments))
    return calls


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_it_gives_the_cells_own_outputs_and_gradients(calls, cell):
    rnn, x = perturb(gw.Recurrent(cell, 3, 5, 2, bidirectional=True, weight_drop=0.3)), torch.randn(4, 2, 3)
    state = warmed_state(rnn, x)
    expected = results(rnn, x, state)
    rnn.backend = "auto"
    assert_near(results(rnn, x, state), expected, 1e-5)
    assert len(calls) == 4


def test_a_gradient_penalty_works_through_it(calls):
    def penalty_gradient(backend):
        rnn.backend = backend
        (slope,) = torch.autograd.grad(rnn(x)[0].sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(rnn.parameters()))

    rnn, x = gw.Recurrent("lstm", 3, 5), torch.randn(4, 2, 3, requires_grad=True)
    assert_near(penalty_gradient("auto"), penalty_gradient("eager"), 1e-5)
    assert calls and torch.backends.cudnn.enabled and torch.backends.cudnn.allow_tf32


def test_what_cudnn_cannot_do_stays_with_our_kernels(calls):
    class Changed(gw.cells.lstm.LSTM):
        pass

    x = torch.randn(4, 2, 3)
    with torch.no_grad():
        gw.Recurrent("lstm", 3, 5)(x, lengths=[4, 1])
        gw.Recurrent("lstm", 3, 5)(x, reset=torch.ones(4, 2))
        gw.Recurrent("lstm", 3, 5, zoneout=0.1)(x)
        gw.Recurrent("lstm", 3, 5, backend="compiled")(x)
        gw.Recurrent("lstm(proj_size=2)", 3, 5)(x)
        gw.Recurrent(Changed, 3, 5)(x)
    assert not calls


def test_the_race_is_run_once_and_decides_by_batch_size(monkeypatch, tmp_path):
    def seconds(run, x):
        assert run(x).shape == (*x.shape[:2], 5)
        timed.append(x.shape[1])
        return x.shape[1] if run.__name__ == "ours" else 100

    def verdicts():
        race._largest_batch_won.cache_clear()
        shapes = [(50, 1), (900, 64), (50, 65), (1, 1)]
        return [race.cudnn_is_faster("GRU", torch.empty(*shape, 3), 5, "ieee") for shape in shapes]

    timed, generator = [], torch.get_rng_state()
    monkeypatch.setenv("GATEWRIGHT_CACHE", str(tmp_path))
    monkeypatch.setattr(race, "_seconds", seconds)
    assert verdicts() == verdicts() == [False, False, True, True]
    assert timed == [16, 16, 64, 64, 256, 256]
    assert torch.equal(torch.get_rng_state(), generator)
