"""Each call gets the kernel that fits it, and no kernel is built twice."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from reference import assert_routes_agree, cell_of

import gatewright as gw
from gatewright.compiler import cache
from gatewright.compiler.cpu import jit

GAIN = 1.0
SETTINGS = SimpleNamespace(gain=1.0)


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Counts the kernels that are built from here on."""
    gw.Recurrent("elman", 1, 1)(torch.zeros(1, 1, 1))
    monkeypatch.setenv("GATEWRIGHT_CACHE", str(tmp_path))
    built, build = [], jit.compile_object
    monkeypatch.setattr(jit, "compile_object", lambda *args: built.append(1) or build(*args))
    return built


def test_all_lengths_and_batches_share_one_compilation(compilations):
    rnn = gw.Recurrent("coupled", 19, 23, backend="compiled")
    for steps in (1, 7, 1024):
        for batch in (1, 3, 64):
            rnn(torch.randn(steps, batch, 19), lengths=[steps] * (batch - 1) + [1])[0].sum().backward()
    assert len(compilations) == 2  # Forward and backward.


def test_cells_of_one_name_that_differ_by_a_constant_share_code_but_not_results(compilations):
    for gain in (0.5, 0.25):
        rnn = gw.Recurrent(cell_of(lambda s, a, b, h, gain=gain: gain * a.tanh() * b), 3, 29)
        assert_routes_agree(rnn, torch.randn(3, 2, 3))
    assert len(compilations) == 2


def test_a_cell_with_no_source_file():
    space = {"gw": gw, "torch": torch}
    exec("class Typed(gw.Cell):\n def forward(self, x, h): return torch.tanh(x + h)", space)
    assert_routes_agree(gw.Recurrent(space["Typed"], 4, 4), torch.randn(3, 2, 4))


def test_changes_after_the_first_call_take_effect(monkeypatch):
    closed = 1.0

    def step(s, a, b, h):
        gain = s.gain * s.options["gain"] * type(s).shared * GAIN * SETTINGS.gain * closed
        return s.activation(a * gain) * (0.5 if s.training else 1) * s.vector

    rnn = gw.Recurrent(cell_of(step), 3, 4)
    cell = rnn.cells[0]
    cell.gain, cell.options, cell.activation, type(cell).shared = 1.0, {"gain": 1.0}, torch.tanh, 1.0

    def change_closure():
        nonlocal closed
        closed = 0.4

    changes = [
        lambda: None,
        lambda: setattr(cell, "gain", 0.9),
        lambda: cell.options.update(gain=0.8),
        lambda: setattr(type(cell), "shared", 0.7),
        lambda: monkeypatch.setitem(globals(), "GAIN", 0.6),
        lambda: monkeypatch.setattr(SETTINGS, "gain", 0.5),
        change_closure,
        lambda: setattr(cell, "activation", torch.sigmoid),
        rnn.eval,
        lambda: cell.wh.weight.data.mul_(2),
        lambda: setattr(cell, "vector", torch.nn.Parameter(torch.randn(8)[::2])),
        lambda: cell.wx.bias.requires_grad_(False),
        lambda: setattr(cell, "wh", torch.nn.Linear(4, 8)),
    ]
    for change in changes:
        change()
        assert_routes_agree(rnn, torch.randn(3, 2, 3))


def test_indices_and_masks_that_change_after_the_first_call_take_effect():
    rnn = gw.Recurrent(cell_of(lambda s, a, b, h: a[:, s.order] * s.vector[s.mask].sum()), 3, 4)
    cell = rnn.cells[0]
    cell.register_buffer("order", torch.tensor([2, 0, 1, 3]))
    cell.mask = torch.tensor([True, False, True, False])
    for change in (lambda: None, lambda: cell.order.data[:2].fill_(1), lambda: cell.mask.fill_(True)):
        change()
        assert_routes_agree(rnn, torch.randn(3, 2, 3))
    cell.order[0] = 4
    rnn.backend = "auto"
    with pytest.raises(IndexError):
        rnn(torch.randn(3, 2, 3))


DAMAGE = {
    "cut": lambda entry: entry.write_bytes(entry.read_bytes()[:-3]),
    "emptied": lambda entry: entry.write_bytes(b""),
    "edited": lambda entry: entry.write_bytes(entry.read_bytes().replace(b"first", b"fixed")),
    "a folder": lambda entry: entry.unlink() or entry.mkdir(),
    "another's": lambda entry: (
        cache.cached("second", lambda: b"its code")
        and min({*entry.parent.iterdir()} - {entry}).replace(entry)
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_entry_is_rebuilt(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("GATEWRIGHT_CACHE", str(tmp_path))
    assert cache.cached("kernel", lambda: b"first code") == b"first code"
    assert cache.cached("kernel", lambda: b"other code") == b"first code"
    (entry,) = tmp_path.iterdir()
    DAMAGE[damage](entry)
    assert cache.cached("kernel", lambda: b"other code") == b"other code"


def test_without_a_writable_cache_kernels_stay_in_memory(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GATEWRIGHT_CACHE", str(tmp_path / "file" / "kernels"))
    assert_routes_agree(gw.Recurrent("elman", 31, 2), torch.randn(3, 2, 31))


def test_a_read_only_cache_is_still_read(monkeypatch, tmp_path):
    monkeypatch.setenv("GATEWRIGHT_CACHE", str(tmp_path))
    cache.cached("kernel", lambda: b"first code")
    tmp_path.chmod(0o500)
    assert cache.cached("kernel", lambda: b"other code") == b"first code"
    assert cache.cached("another", lambda: b"other code") == b"other code"
    tmp_path.chmod(0o700)


def test_four_cold_starts_at_once_agree_and_import_nothing_slow(tmp_path):
    program = (
        "import sys, torch, gatewright as gw; torch.manual_seed(0)\n"
        "y = gw.Recurrent('layernorm', 3, 4, backend='compiled')(torch.randn(3, 2, 3))[0]\n"
        "y.sum().backward()\n"
        "assert not {'sympy', 'torch._dynamo'} & set(sys.modules); print(y.tolist())"
    )
    environment = os.environ | {"GATEWRIGHT_CACHE": str(tmp_path)}
    runs = [
        subprocess.Popen([sys.executable, "-c", program], env=environment, stdout=subprocess.PIPE)
        for _ in range(4)
    ]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert [run.returncode for run in runs] == [0] * 4
    assert [entry.is_file() for entry in tmp_path.iterdir()] == [True] * 3
