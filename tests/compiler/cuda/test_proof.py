"""A new kernel is compared with the eager route before any caller gets its results."""

import pytest
import torch
from reference import assert_routes_agree, cell_of
from torch.utils.checkpoint import checkpoint

import gatewright as gw
from gatewright.compiler import backends
from gatewright.compiler.cuda import emit, launches, maths, tiling


def test_a_right_kernel_passes_with_random_numbers_and_leaves_the_generator_alone(gpu):
    rnn = gw.Recurrent("elman", 3, 4, backend="compiled", zoneout=0.5)
    before = torch.get_rng_state()
    assert "compiled for the GPU" in rnn.explain()
    assert torch.equal(torch.get_rng_state(), before)
    y = rnn(torch.randn(1, 16, 3))[0]
    assert 0.25 < (y == 0).float().mean() < 0.75


def test_a_wrong_kernel_never_reaches_the_caller(gpu, monkeypatch):
    gpu.processors = 1
    monkeypatch.setitem(maths.OPERATIONS, "tanh", "libdevice.tanh({0}) * 1.01")
    rnn, x = gw.Recurrent("elman", 3, 4), torch.zeros(2, 1, 3)
    with torch.no_grad():
        with pytest.warns(gw.EagerWarning, match="disagrees with the eager route"):
            y = rnn(x)[0]
        rnn.backend = "eager"
        assert torch.equal(y, rnn(x)[0])
        rnn.backend = "compiled"
        with pytest.raises(gw.CompileError, match="disagrees"):
            rnn(x)


def test_a_wrong_gradient_is_caught_though_weights_and_inputs_are_zero(gpu, monkeypatch):
    gpu.processors = 1
    monkeypatch.setattr(launches, "STEPS_IN_GRAPH", 3)
    monkeypatch.setitem(maths.OPERATIONS, "cos", "libdevice.cos({0}) * 1.01")
    rnn = gw.Recurrent(cell_of(lambda s, a, h: a.sin() * s.vector, gates=1), 3, 4, backend="compiled")
    for weight in rnn.parameters():
        weight.data.zero_()
    with pytest.raises(gw.CompileError, match="disagrees"):
        rnn(torch.zeros(2, 1, 3))


def test_a_loop_that_will_not_launch_gives_way_to_the_graph(gpu, monkeypatch):
    def refuse(*_):
        raise RuntimeError("too many blocks in cooperative launch")

    gpu.processors = 1
    monkeypatch.setattr(emit, "whole_loop", refuse)
    monkeypatch.setattr(tiling, "WIDEST_ALONE", 0)
    rnn = gw.Recurrent("elman", 3, 4)
    with pytest.warns(UserWarning, match="slower CUDA graph.*too many blocks"):
        assert_routes_agree(rnn, torch.randn(2, 1, 3))


@pytest.mark.parametrize("mode", ["inference", "checkpoint"])
def test_the_first_call_may_come_in_any_mode(gpu, mode):
    rnn, x = gw.Recurrent("elman", 3, 4, backend="compiled"), torch.randn(2, 1, 3, requires_grad=True)
    with torch.inference_mode(mode == "inference"):
        y = (
            checkpoint(lambda x: rnn(x)[0], x, use_reentrant=False, preserve_rng_state=False)
            if mode == "checkpoint"
            else rnn(x)[0]
        )
    if y.requires_grad:
        y.sum().backward()
    rnn.backend = "eager"
    torch.testing.assert_close(y, rnn(x)[0])


def test_products_follow_torchs_precision():
    matmul = torch.backends.cuda.matmul
    assert backends.precision(None) == backends.precision(torch.float16) == backends.FULL
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    chosen = backends.precision(None), backends.precision(torch.bfloat16)
    matmul.fp32_precision = before
    assert chosen == (backends.TF32, backends.BFLOAT16)
