import errno
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from literature import CELLS
from reference import as_tuple, assert_near, cell_of, perturb
from tiny_models import CELL_FILE, contents, train

import gatewright as gw
from gatewright.cells import BUILT_IN, resolve
from gatewright.cli.app import run
from gatewright.compiler.onnx import OPERATORS, OnnxStep
from gatewright.models.export import export
from gatewright.models.network import Architecture, LanguageNetwork
from gatewright.text import Text, TokenSettings, train_tokenizer

PLAIN = dict.fromkeys(["tied", "one_hot", "residual", "lines", "locked_dropout"], False)
PLAIN |= {"embedding": 6, "hidden": 8, "layers": 2, "dropout": 0.3, "weight_drop": 0.2, "zoneout": 0.0}


def untrained(cell="lstm", letters=20, **changes):
    text = Text.of("".join(chr(0x4E00 + number) for number in range(letters)))
    tokenizer, spec = train_tokenizer(text, TokenSettings("char")), resolve(cell)
    network = LanguageNetwork(Architecture(vocabulary=len(tokenizer), **PLAIN | changes), spec)
    return gw.LanguageModel(perturb(network), tokenizer, spec)


def opened(folder, batch):
    """A function that runs the graph, and the initial state."""
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    with np.load(folder / "initial_state.npz") as arrays:
        first = {name: array.repeat(batch, 0) for name, array in arrays.items()}
    assert list(first) == json.loads((folder / "export.json").read_text())["state"]

    def call(state, **inputs):
        result, *new = session.run(None, state | {name: value.numpy() for name, value in inputs.items()})
        return torch.from_numpy(result), dict(zip(state, new, strict=True))

    return call, first


def assert_logits_agree(model, folder):
    export(model, folder)
    call, state = opened(folder, 5)
    tokens = torch.randint(len(model.tokenizer), (13, 5))
    head, state = call(state, tokens=tokens[:3])
    tail, _ = call(state, tokens=tokens[3:])
    model.network.eval().recurrent.backend = "eager"
    assert_near([torch.cat([head, tail])], [model.network.logits(model.network(tokens)[0])], 1e-4)


@pytest.mark.parametrize(
    "cell",
    [*BUILT_IN, *(pytest.param(cell, marks=pytest.mark.slow, id=cell.__name__) for cell in CELLS)],
)
def test_a_model_of_any_cell_gives_torchs_logits_across_calls_and_resets(cell, tmp_path):
    assert_logits_agree(untrained(cell, lines=True), tmp_path)


@pytest.mark.parametrize(
    "changes",
    [{"tied": True}, {"one_hot": True}, {"residual": True, "layers": 3}, {"zoneout": 0.2, "layers": 1}],
    ids=str,
)
def test_every_architecture_gives_torchs_logits(changes, tmp_path):
    assert_logits_agree(untrained(**changes), tmp_path)


def test_a_tied_embedding_is_stored_once(tmp_path):
    model = untrained(letters=2000, tied=True, embedding=32, hidden=32)
    size = export(model, tmp_path).files["model.onnx"]
    assert size < 1.1 * sum(weight.nbytes for weight in model.network.parameters())


@pytest.mark.parametrize("cell", ["gru", "depth-gated", "phased(open_ratio=0.5)", "sru"])
def test_a_layer_runs_both_ways_over_unequal_lengths_and_ignores_the_padding(cell, tmp_path):
    layer = perturb(gw.Recurrent(cell, 3, 4, 3, True, bidirectional=True, backend="eager", residual=True))
    export(layer, tmp_path)
    call, state = opened(tmp_path, 3)
    x, lengths = torch.randn(3, 8, 3), torch.tensor([2, 8, 0])
    x[0, 2:] = x[2] = torch.nan
    y, state = call(state, x=x, lengths=lengths)
    expected, last = layer.eval()(x, lengths=lengths)
    stacked = [np.stack([state[f"state_{name}_{n}"] for n in range(6)]) for name in layer.cells[0].state]
    assert_near([y, *map(torch.from_numpy, stacked)], [expected, *as_tuple(last)], 1e-5)


def test_the_callers_model_and_random_numbers_are_left_alone(tmp_path):
    model, generator = untrained(), torch.get_rng_state()
    export(model, tmp_path)
    assert model.network.training and model.network.recurrent.backend == "auto"
    assert torch.equal(generator, torch.get_rng_state())


def test_a_wrong_operator_fails_the_check_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "tanh", OPERATORS["sin"])
    with pytest.raises(gw.GatewrightError, match="failed its check"):
        export(untrained(), tmp_path / "out")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("shape", [(1, -1, 0), (0, 1, -1)], ids=["one step", "one row"])
def test_a_graph_that_is_tied_to_one_shape_fails_the_check(shape, tmp_path, monkeypatch):
    scan = OnnxStep.scan
    monkeypatch.setattr(
        OnnxStep, "scan", lambda step, w, x, state: scan(step, w, [w("Reshape", x[0], shape)], state)
    )
    with pytest.raises(gw.GatewrightError, match="not written"):
        export(untrained(), tmp_path / "out")


def test_a_cell_that_differs_at_a_batch_that_was_not_traced_fails_the_check(tmp_path):
    cell = cell_of(lambda cell, a, b, h: a.tanh() if len(h) > 1 else b.tanh())
    with pytest.raises(gw.GatewrightError, match="failed its check"):
        export(untrained(cell), tmp_path / "out")


def test_a_cell_that_does_not_trace_gets_the_compilers_reason(tmp_path):
    cell = cell_of(lambda cell, a, b, h: a.sort(-1).values)
    with pytest.raises(gw.CompileError, match=r"cannot be exported: `sort` .*test_export\.py:\d+"):
        export(untrained(cell), tmp_path / "out")


def test_an_export_is_replaced_only_on_request_and_other_files_stay(tmp_path):
    export(untrained(), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(gw.InputError, match="--overwrite"):
        export(untrained(), tmp_path)
    assert contents(tmp_path) == before
    export(untrained(), tmp_path, overwrite=True)
    assert {name for name, data in contents(tmp_path).items() if data != before[name]} == {"model.onnx"}


@pytest.mark.parametrize("out", ["", "export.json"])
def test_nothing_but_an_export_is_ever_replaced(out, tmp_path):
    (tmp_path / "export.json").write_text("{}")
    with pytest.raises(gw.InputError, match="not an export"):
        export(untrained(), tmp_path / out, overwrite=True)
    assert contents(tmp_path) == {"export.json": b"{}"}


def test_a_full_disk_leaves_no_new_folder_and_spares_an_old_one(tmp_path, monkeypatch):
    export(untrained(), tmp_path / "old")
    before, write = contents(tmp_path / "old"), Path.write_bytes

    def fill_up(path, data):
        if path.name == "export.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    for name in ("old", "new"):
        with pytest.raises(gw.GatewrightError, match="No space left"):
            export(untrained(), tmp_path / name, overwrite=True)
    assert contents(tmp_path / "old") == before and not (tmp_path / "new").exists()


def test_a_missing_library_gets_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(gw.GatewrightError, match=r'pip install "\.\[export\]"'):
        export(untrained(), tmp_path)


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(gw.InputError, match="Cannot export a Linear"):
        export(torch.nn.Linear(2, 2), tmp_path)


def test_the_command_runs_a_users_cell_only_when_trusted(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(CELL_FILE)
    train(tmp_path / "model", cell=f"{tmp_path / 'mine.py'}:Mine", steps=2)
    command = ["export", str(tmp_path / "model"), "-o", str(tmp_path / "a" / "out")]
    assert run(command) == 1 and "--trust-code" in capsys.readouterr().err
    assert run([*command, "--trust-code"]) == 0 and "model.onnx" in capsys.readouterr().out
    assert run([*command, "--trust-code", "--overwrite", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["files"] == {name: len(data) for name, data in contents(tmp_path / "a" / "out").items()}
    assert 0 < report["difference"] < 1e-5
