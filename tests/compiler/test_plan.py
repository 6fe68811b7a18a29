import torch
from reference import assert_routes_agree

import gatewright as gw


class Joined(gw.Cell):
    """One matrix for the input and the state, and an output that the recurrence does not need."""

    output = "y"

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.both = torch.nn.Linear(input_size + hidden_size, hidden_size)
        self.out = torch.nn.Linear(hidden_size, hidden_size)

    def forward(self, x, h):
        new = self.both(torch.cat([x, h], 1)).tanh()
        return self.out(new) * h, new


def test_only_products_that_the_recurrence_needs_stay_in_the_loop():
    rnn = gw.Recurrent(Joined, 3, 8)
    lines = dict(line.strip().split(": ", 1) for line in rnn.explain().splitlines())
    assert "product 3 x 8" in lines["forward, before the loop"]
    assert lines["forward, in the loop"].count("product") == 1
    assert "product 8 x 8" in lines["forward, after the loop"]
    assert lines["backward, in the loop"].count("product") == 1
    assert lines["backward, after the loop"].count("gradient 8 x") == 3
    assert_routes_agree(rnn, torch.randn(300, 3, 3))


def test_an_lstm_keeps_its_input_state_and_five_activations():
    assert f"{3 + 7 * 8} numbers a row" in gw.Recurrent("lstm", 3, 8).explain()
