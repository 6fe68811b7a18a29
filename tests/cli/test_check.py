import json

import pytest

from gatewright.cli.app import run

CELL = """
import torch
import gatewright as gw

class Wrong(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.tanh())
    backward = staticmethod(lambda ctx, gradient: gradient * 0.1)

class Mine(gw.Cell):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx = torch.nn.Linear(input_size, hidden_size)

    def forward(self, x, h):
        return ({},)
"""


@pytest.fixture
def check(tmp_path, capsys):
    def run_check(equation, *flags):
        (tmp_path / "mine.py").write_text(CELL.format(equation))
        status = run(["check", f"{tmp_path / 'mine.py'}:Mine", "--hidden", "8", "--embedding", "3", *flags])
        return status, *capsys.readouterr()

    return run_check


def test_a_sound_cell_gets_its_plan_and_speed_up(check):
    status, out, _ = check("torch.tanh(self.wx(x) + 0.5 * h)")
    assert status == 0
    assert all(part in out for part in ["product 3 x 8", "speed-up", "No problems"])


@pytest.mark.parametrize(
    ("equation", "problem"),
    [
        ("self.wx(x) + 1.1 * h", "The state blows up"),
        ("Wrong.apply(self.wx(x) + h)", "The gradients are not"),
    ],
)
def test_a_problem_is_named_and_fails_the_command(check, equation, problem):
    status, out, _ = check(equation, "--json")
    assert status == 1
    assert json.loads(out)["problems"][0].startswith(problem)


def test_a_cell_that_does_not_compile_is_told_why(check):
    status, out, _ = check("self.wx(x).sort().values")
    assert status == 0
    assert "`sort`" in out
    assert "mine.py:15" in out


def test_a_cell_that_fails_gets_one_line(check):
    status, _, err = check("x + h")
    assert status == 1
    assert err.count("\n") == 1
    assert "must match the size" in err
