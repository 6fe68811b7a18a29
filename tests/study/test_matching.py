import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gatewright.cells import BUILT_IN, resolve
from gatewright.study.matching import matching_width, trained_parameters


@given(st.integers(1, 8), st.integers(1, 9), st.integers(1, 200), st.integers(1, 60_000))
def test_the_nearest_accepted_width_is_found(gates, multiple, start, wanted):
    def count(width):
        if width % multiple:
            raise ValueError
        return gates * width * (width + 10)

    nearest = min(abs(count(width) - wanted) for width in range(multiple, 400, multiple))
    assert abs(count(matching_width(count, wanted, start)) - wanted) == nearest


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_cell_comes_near_an_lstm(name):
    def count(width, name=name):
        return trained_parameters(resolve(name).build(64, width))

    wanted = count(192, "lstm")
    assert count(matching_width(count, wanted, 192)) == pytest.approx(wanted, rel=0.02)


def test_frozen_and_shared_weights_are_not_counted():
    shared, frozen = torch.nn.Linear(3, 4), torch.nn.Linear(5, 5).requires_grad_(False)
    assert trained_parameters(torch.nn.ModuleList([shared, shared, frozen])) == 16
