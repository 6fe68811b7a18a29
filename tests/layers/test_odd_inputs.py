"""Whatever a layer is given, it gives the right result or an error, and never crashes."""

import copy

import numpy as np
import pytest
import torch
from reference import assert_near, assert_routes_agree, cell_of, results
from torch.nn.utils.rnn import PackedSequence

import gatewright as gw
from gatewright.compiler import backing
from gatewright.layers.step import CellStep


class Marked(torch.Tensor):
    pass


def shrunk(tensor, size=0):
    tensor.untyped_storage().resize_(size)
    return tensor


def sequence():
    return torch.linspace(-1, 1, 60).view(4, 3, 5)


def packed(*counts):
    return PackedSequence(torch.ones(3, 5), torch.tensor(counts))


REFUSED = {
    "x": [
        lambda: sequence().to_sparse(),
        lambda: sequence().to_mkldnn(),
        lambda: torch.nested.nested_tensor([torch.ones(2, 5), torch.ones(3, 5)], layout=torch.jagged),
        lambda: sequence().cfloat(),
        lambda: sequence().long(),
        lambda: shrunk(sequence()),
        lambda: shrunk(sequence(), 236),
        lambda: shrunk(torch.ones(5, 3, 5)[1:], 296),
        lambda: shrunk(torch.ones(4, 3, 10)[..., ::2], 472),
        lambda: packed(3, -2),
        lambda: packed(1, 2),
        lambda: packed(5, 7),
    ],
    "lengths": [
        *(
            lambda v=v: v
            for v in ("abc", [1, None, 2], [[1], [2, 3], 1], [2**70, 1, 1], [1j, 1, 1], {1, 2, 3})
        ),
        *(lambda v=v: v for v in ([-1, 1, 1], [5, 1, 1], [1.0, 2.0, 3.0], [True] * 3, [], 3)),
        lambda: np.array([2**64 - 1, 1, 1], np.uint64),
        lambda: torch.ones(3, dtype=torch.long, device="meta"),
        lambda: torch.ones(3, dtype=torch.long).to_sparse(),
        lambda: shrunk(torch.ones(3, dtype=torch.long), 8),
    ],
    "reset": [
        lambda: "abc",
        lambda: torch.ones(4, 3, device="meta"),
        lambda: torch.ones(4, 3).to_sparse(),
        lambda: shrunk(torch.ones(4, 3)),
    ],
    "state": [
        lambda: torch.ones(1, 3, 8).to_sparse(),
        lambda: torch.ones(1, 3, 8, device="meta"),
        lambda: shrunk(torch.ones(1, 3, 8), 4),
    ],
}


@pytest.fixture
def rnn():
    return gw.Recurrent("gru", 5, 8)


@pytest.mark.parametrize("backend", ["auto", "eager"])
@pytest.mark.parametrize("name", REFUSED)
def test_an_unusable_argument_is_named(rnn, name, backend):
    rnn.backend = backend
    for make in REFUSED[name]:
        with pytest.raises(gw.InputError, match=f"`{name}`"):
            rnn(**{"x": sequence(), name: make()})


def test_lengths_of_any_integer_type_mean_the_same(rnn):
    expected = results(rnn, sequence(), lengths=[3, 2, 1])
    kinds = (
        np.array([1, 2, 3])[::-1],
        np.array([3, 2, 1], np.uint64),
        range(3, 0, -1),
        [*torch.tensor([3, 2, 1])],
    )
    for lengths in (
        *kinds,
        torch.tensor([3, 2, 1], dtype=torch.int8),
        torch._neg_view(-torch.tensor([3, 2, 1])),
    ):
        assert_near(results(rnn, sequence(), lengths=lengths), expected, 0)


def test_a_subclass_takes_the_eager_route(rnn):
    with pytest.warns(gw.EagerWarning, match="subclassed"):
        assert_near([rnn(sequence().as_subclass(Marked))[0]], [rnn(sequence())[0]], 1e-5)


def test_meta_tensors_give_shapes_or_an_error(rnn):
    with pytest.raises(RuntimeError, match="device"):
        rnn(sequence().to("meta"))
    with pytest.warns(gw.EagerWarning, match="meta"):
        assert rnn.to("meta")(sequence().to("meta"))[0].shape == (4, 3, 8)


def test_gradients_from_above_that_have_no_plain_memory(rnn):
    y, weight = rnn(sequence())[0], rnn.cells[0].wh.weight
    assert not torch.autograd.grad(y, weight, torch._efficientzerotensor(4, 3, 8), retain_graph=True)[0].any()
    with pytest.raises(NotImplementedError, match="Sparse"):  # As on the eager route.
        torch.autograd.grad(y, weight, torch.ones(4, 3, 8).to_sparse())


@pytest.mark.parametrize("shape", [(2**40, 3), (3, 2**40), (2**31, 2**20), (2**29, 1)])
def test_a_call_too_large_for_the_memory_is_refused(monkeypatch, rnn, shape):
    monkeypatch.setattr(backing, "_memory", lambda: 16e9)
    with pytest.raises(gw.InputError, match="GB"):
        rnn(torch.ones(5).expand(*shape, 5))


def test_a_layer_too_large_for_the_memory_is_refused():
    for sizes in (5, 2**70), (5, 8, 2**30):
        with pytest.raises(gw.InputError):
            gw.Recurrent("gru", *sizes)


def test_countless_steps_of_no_rows_take_no_time(rnn):
    assert rnn(torch.ones(2**40, 0, 5))[0].shape == (2**40, 0, 8)


@pytest.mark.parametrize("size", [0, 764])
@pytest.mark.parametrize("options", [{}, {"backend": "eager"}, {"weight_drop": 0.5}])
def test_a_weight_with_freed_storage_is_refused_until_it_is_restored(size, options):
    rnn = gw.Recurrent("gru", 5, 8, **options)
    expected, weight = results(rnn, sequence()), rnn.cells[0].wh.weight
    values = weight.detach().clone()
    shrunk(weight, size)
    with pytest.raises(gw.InputError, match="freed or shrunk"):
        rnn(sequence())
    shrunk(weight, values.nbytes).data.copy_(values)
    assert_near(results(rnn, sequence()), expected, 0)


@pytest.mark.parametrize("victim", ["weight", "gradient"])
def test_storage_freed_before_the_backward_pass_is_refused(rnn, victim):
    y, gradient = rnn(sequence())[0], torch.ones(4, 3, 8)
    shrunk(gradient if victim == "gradient" else rnn.cells[0].wh.weight, 4)
    with pytest.raises(gw.InputError, match="freed or shrunk"):
        torch.autograd.grad(y, rnn.cells[0].wh.weight, gradient)


CHANGES = [
    lambda weight: torch.ones(24, 3),
    lambda weight: torch.ones(3),
    lambda weight: torch.ones(0, 8),
    lambda weight: weight.detach().half(),
    lambda weight: weight.detach().double(),
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_weight_of_another_shape_or_dtype_is_an_error_at_the_next_call(rnn, change):
    rnn(sequence())
    rnn.cells[0].wh.weight.data = change(rnn.cells[0].wh.weight)
    with pytest.raises(RuntimeError):
        rnn(sequence())


@pytest.mark.parametrize("change", CHANGES)
def test_the_backward_pass_reads_the_weights_that_the_forward_pass_read(rnn, change):
    x = sequence().requires_grad_()
    expected, loss = torch.autograd.grad(rnn(x)[0].sum(), x), rnn(x)[0].sum()
    rnn.cells[0].wh.weight.data = change(rnn.cells[0].wh.weight)
    assert_near(torch.autograd.grad(loss, x), expected, 0)


def test_saved_tensors_may_be_stored_at_half_precision_but_must_come_back_whole(rnn):
    def gradients():
        return torch.autograd.grad(rnn(sequence())[0].sum(), list(rnn.parameters()))

    expected = gradients()
    hooks = torch.autograd.graph.saved_tensors_hooks
    with hooks(lambda t: (t.bfloat16(), t.dtype), lambda saved: saved[0].to(saved[1])):
        assert_near(gradients(), expected, 0)
    with hooks(lambda t: t[:1], lambda t: t), pytest.raises(gw.InputError, match="hook"):
        gradients()


def test_weights_may_move_to_shared_memory_while_decoding(rnn):
    arguments = CellStep(), {"x": torch.ones(1, 2, 5)}, (torch.ones(2, 8),)
    cells = rnn.cells[0], copy.deepcopy(rnn.cells[0])
    moving, staying = (rnn._scanner.session(cell, *arguments) for cell in cells)
    moving.advance(), staying.advance()
    rnn.share_memory()
    litter = [torch.full_like(weight, torch.nan) for weight in rnn.parameters() for _ in range(8)]
    assert litter and (moving.advance()[0] == staying.advance()[0]).all()


def test_the_default_dtype_may_change_between_calls():
    rnn = gw.Recurrent(cell_of(lambda s, a, b, h: a * torch.linspace(0, 1, 8)), 5, 8).double()
    torch.set_default_dtype(torch.float64)
    try:
        assert_routes_agree(rnn, sequence())
    finally:
        torch.set_default_dtype(torch.float32)
    assert_routes_agree(rnn, sequence().double())
