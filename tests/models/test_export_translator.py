import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from reference import assert_near, perturb

import gatewright as gw
from gatewright.cells import BUILT_IN, resolve
from gatewright.models.export import export
from gatewright.models.translator_network import Attention, TranslatorArchitecture, TranslatorNetwork
from gatewright.text import Text, TokenSettings, train_tokenizer

PLAIN = dict.fromkeys(["layers", "encoder_blocks", "decoder_blocks", "length_ratio"], 1)
PLAIN |= {"embedding": 6, "hidden": 8, "encoder_hidden": 4, "heads": 2, "feed_forward": 7, "tied": True}
PLAIN |= {"residual": False, "dropout": 0.3, "locked_dropout": True, "weight_drop": 0.2, "zoneout": 0.0}
QUICK = ("lstm", "gru", "phased", "sru")


def untrained(cell="lstm", letters=20, **changes):
    text = Text.of("".join(chr(0x4E00 + number) for number in range(letters)))
    tokenizer, spec = train_tokenizer(text, TokenSettings("char")), resolve(cell)
    sizes = dict.fromkeys(["source_vocabulary", "target_vocabulary"], len(tokenizer))
    network = TranslatorNetwork(TranslatorArchitecture(**PLAIN | sizes | changes), spec)
    return gw.Translator(perturb(network), [tokenizer] * 2, spec)


def opened(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def assert_steps_equal_each_sentence_alone(model, folder):
    """Three padded sources with two rows each, step by step, against torch on one whole pair at a time."""
    export(model, folder)
    encode, decode = opened(folder / "encoder.onnx"), opened(folder / "decoder.onnx")
    source, lengths, target = torch.randint(20, (8, 3)), torch.tensor([3, 8, 1]), torch.randint(20, (5, 6))
    memory, steps = encode(source=source.numpy(), lengths=lengths.numpy()), []
    with np.load(folder / "initial_state.npz") as arrays:
        state = {name: array.repeat(6, 0) for name, array in arrays.items()}
    for tokens in target.numpy():
        steps.append(decode(tokens=tokens, **memory, **state))
        state = {name: steps[-1][f"next_{name}"] for name in state}
    logits = torch.from_numpy(np.stack([step["logits"] for step in steps]))

    network = model.network.eval()
    for block in (*network.encoder, *network.decoder):
        block.recurrent.backend = "eager"
    for row in range(6):
        length = lengths[row // 2]
        alone = network.encode(source[:length, row // 2, None], length[None])
        assert_near(
            [logits[:, row]], [network.logits(network.decode(target[:, row, None], alone)[0])[:, 0]], 1e-4
        )
        assert steps[-1]["attention"][row, :length].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "cell", [pytest.param(cell, marks=() if cell in QUICK else pytest.mark.slow) for cell in BUILT_IN]
)
def test_a_translator_of_any_cell_gives_torchs_logits(cell, tmp_path):
    assert_steps_equal_each_sentence_alone(untrained(cell), tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"cell": "depth-gated", "layers": 2, "residual": True, "zoneout": 0.1},
        {"encoder_blocks": 2, "decoder_blocks": 2, "heads": 3},
        {"tied": False, "feed_forward": 0, "hidden": 6, "encoder_hidden": 3, "heads": 1},
    ],
    ids=["layers", "blocks", "bare"],
)
def test_every_architecture_gives_torchs_logits(changes, tmp_path):
    assert_steps_equal_each_sentence_alone(untrained(**changes), tmp_path)


def test_each_weight_is_stored_once(tmp_path):
    model = untrained(letters=3000, embedding=32)
    files = export(model, tmp_path).files
    weights = sum(weight.nbytes for weight in model.network.parameters())
    assert files["encoder.onnx"] + files["decoder.onnx"] < 1.1 * weights


def test_attention_that_the_graph_does_not_follow_fails_the_check(tmp_path, monkeypatch):
    forward = Attention.forward
    monkeypatch.setattr(Attention, "forward", lambda *args: forward(*args[:-1], None))
    with pytest.raises(gw.GatewrightError, match="failed its check"):
        export(untrained(), tmp_path)


def test_overwriting_leaves_no_graph_of_the_earlier_export(tmp_path):
    export(gw.Recurrent("elman", 2, 3), tmp_path)
    files = export(untrained(), tmp_path, overwrite=True).files
    assert {path.name for path in tmp_path.iterdir()} == files.keys()
    assert json.loads((tmp_path / "export.json").read_text())["kind"] == "translator"
