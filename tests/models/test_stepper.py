import numpy as np
import pytest
import torch
from reference import assert_near, cell_of

import gatewright as gw
from gatewright.cells import resolve
from gatewright.models.network import Architecture, LanguageNetwork
from gatewright.models.stepper import LanguageStepper

PLAIN = {
    "vocabulary": 70,
    "embedding": 20,
    "hidden": 36,
    "layers": 2,
    "dropout": 0.1,
    "weight_drop": 0.0,
    "zoneout": 0.0,
}
OFF = dict.fromkeys(["tied", "one_hot", "residual", "lines", "locked_dropout"], False)
UNCOMPILED = cell_of(lambda s, a, b, h: a.sort().values.tanh())


def network(cell="lstm", **changes):
    return LanguageNetwork(Architecture.from_mapping(PLAIN | OFF | changes), resolve(cell)).eval()


@torch.no_grad()
def whole(net, ids):
    net.recurrent.backend = "eager"
    return net.logits(net(torch.tensor(ids))[0])[-1]


@pytest.mark.filterwarnings("ignore:Custom does not compile")
@pytest.mark.parametrize(
    ("cell", "changes"),
    [
        ("lstm", {"tied": True, "residual": True, "zoneout": 0.2}),
        ("sru", {"one_hot": True}),
        ("phased", {"lines": True}),
        ("depth-gated", {}),
        (UNCOMPILED, {}),
    ],
)
def test_steps_equal_the_whole_sequence_as_rows_come_and_go(cell, changes):
    net = network(cell, **changes)
    stepper, ids, random = LanguageStepper(net), np.zeros((0, 1), np.int64), np.random.default_rng(0)
    for count in (1, 1, 3, 3, 40, 2):
        rows, tokens = random.integers(ids.shape[1], size=count), random.integers(4, size=count)
        stepper.select(rows)
        ids = np.vstack([ids[:, rows], tokens])
        assert_near([torch.tensor(stepper.step(tokens))], [whole(net, ids)], 1e-5)


@pytest.mark.parametrize("rows", [1, 30])
def test_int8_equals_the_network_with_its_matrices_rounded(rows):
    net, tokens = network(), np.arange(rows)
    stepper = LanguageStepper(net, int8=True)
    stepper.select(np.zeros(rows, np.int64))
    logits = [torch.tensor(stepper.step(tokens)) for _ in range(3)][-1]
    for name, weight in net.named_parameters():
        if weight.dim() == 2 and name != "embedding":
            scale = weight.detach().abs().amax(1, keepdim=True) / 127
            weight.data = (weight.detach() / scale).round() * scale
    assert_near([logits], [whole(net, np.stack([tokens] * 3))], 1e-3)


def test_a_large_output_layer_compiles_into_the_step():
    assert LanguageStepper(network(vocabulary=20_000), int8=True).step(np.array([3])).shape == (1, 20_000)


def test_int8_is_refused_for_a_cell_that_does_not_compile():
    with pytest.raises(gw.CompileError, match="int8"):
        LanguageStepper(network(UNCOMPILED), int8=True)


def test_each_stepper_sees_the_weights_as_they_are_then():
    net, tokens = network(), np.array([3])
    LanguageStepper(net).step(tokens)
    net.output.data.mul_(2)
    assert_near([torch.tensor(LanguageStepper(net).step(tokens))], [whole(net, tokens[None])], 1e-5)
