"""Generated tokens a second, in one stream, against ONNX Runtime.

    python benchmarks/generation.py
    python benchmarks/generation.py --model MODEL --text TEXT    # what int8 costs in perplexity

Both sides have the same random weights, sample from the whole distribution and turn their tokens into
text. ONNX Runtime gets its fused LSTM operator, bound buffers and its best thread count.
"""

import argparse
import logging
import math
import statistics
import tempfile
import time
from dataclasses import MISSING, fields
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

import gatewright as gw
from gatewright import text as texts
from gatewright.cells import resolve
from gatewright.models.network import Architecture, LanguageNetwork
from gatewright.models.stepper import LanguageStepper

MODELS = {"ptb-small": (10_000, 200), "ptb-medium": (10_000, 650), "65 characters, 2 x 256": (65, 256)}
LAYERS, TOKENS, ROUNDS = 2, 2000, 5


def random_model(vocabulary, width):
    words = texts.Text.of(" ".join(f"w{number}" for number in range(vocabulary - 2)))
    tokenizer = texts.train_tokenizer(words, texts.TokenSettings("whitespace"))
    values = {
        field.name: False if field.type is bool else 0.0
        for field in fields(Architecture)
        if field.default is MISSING
    }
    sizes = {"vocabulary": len(tokenizer), "embedding": width, "hidden": width, "layers": LAYERS}
    cell = resolve("lstm")
    return gw.LanguageModel(LanguageNetwork(Architecture(**values | sizes), cell).eval(), tokenizer, cell)


def onnx_model(network):
    width = network.architecture.hidden
    weights = {"embedding": network.embedding, "output": network.output.T, "bias": network.bias}
    nodes = [helper.make_node("Gather", ["embedding", "token"], ["h_out-1"])]
    for layer, cell in enumerate(network.recurrent.cells):
        bias = cell.wx.bias
        for name, value in {"W": cell.wx.weight, "R": cell.wh.weight, "B": bias}.items():
            i, f, g, o = value.chunk(4)
            weights[f"{name}{layer}"] = torch.cat([i, o, f, g, *[0 * bias] * (name == "B")])[None]
        inputs = [f"h_out{layer - 1}", f"W{layer}", f"R{layer}", f"B{layer}", "", f"h{layer}", f"c{layer}"]
        nodes.append(
            helper.make_node("LSTM", inputs, ["", f"h_out{layer}", f"c_out{layer}"], hidden_size=width)
        )
    nodes.append(helper.make_node("MatMul", [f"h_out{LAYERS - 1}", "output"], ["product"]))
    nodes.append(helper.make_node("Add", ["product", "bias"], ["logits"]))

    def states(suffix):
        names = [f"{part}{suffix}{layer}" for layer in range(LAYERS) for part in "hc"]
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, width]) for name in names]

    graph = helper.make_graph(
        nodes,
        "step",
        [helper.make_tensor_value_info("token", TensorProto.INT64, [1, 1]), *states("")],
        [
            helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1, len(network.bias)]),
            *states("_out"),
        ],
        [numpy_helper.from_array(value.detach().numpy(), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


class PeerStepper:
    def __init__(self, path, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self.session = onnxruntime.InferenceSession(path, options)
        (_, *inputs), (logits, *outputs) = self.session.get_inputs(), self.session.get_outputs()
        self.token, self.logits = np.zeros((1, 1), np.int64), np.zeros(logits.shape, np.float32)
        self.states = np.zeros((2, len(inputs), *inputs[0].shape), np.float32)
        self.bindings = [self.session.io_binding() for _ in range(2)]
        for turn, binding in enumerate(self.bindings):
            binding.bind_input("token", *self.place(self.token))
            binding.bind_output("logits", *self.place(self.logits))
            for index, (taken, given) in enumerate(zip(inputs, outputs, strict=True)):
                binding.bind_input(taken.name, *self.place(self.states[turn, index]))
                binding.bind_output(given.name, *self.place(self.states[1 - turn, index]))

    @staticmethod
    def place(array):
        return "cpu", 0, array.dtype, array.shape, array.ctypes.data

    def step(self, tokens):
        self.token[0] = tokens
        self.session.run_with_iobinding(self.bindings[0])
        self.bindings.reverse()
        return self.logits[0]

    def generate(self, pieces):
        token, words = 0, []
        for uniform in np.random.default_rng(0).random(TOKENS).tolist():
            token = sample(self.step(token)[0], uniform)
            words.append(pieces[token])
        return " ".join(words)


def sample(logits, uniform, block=100):
    """The quickest way that we found in NumPy: a long running sum is slow, so find the block first."""
    logits -= logits[logits.argmax()]
    weights, start = np.exp(logits, out=logits), 0
    if len(weights) % block == 0:
        sums = np.add.accumulate(np.add.reduceat(weights, np.arange(0, len(weights), block)))
        wanted = uniform * sums.item(-1)
        index = min(int(sums.searchsorted(wanted)), len(sums) - 1)
        below = sums.item(index - 1) if index else 0.0
        start, uniform = index * block, (wanted - below) / (sums.item(index) - below)
        weights = weights[start : start + block]
    sums = np.add.accumulate(weights)
    return start + min(int(sums.searchsorted(uniform * sums.item(-1))), len(sums) - 1)


def tokens_per_second(generate):
    time.sleep(0.1)  # The last contender's idle threads spin for a while.
    start = time.perf_counter()
    generate()
    return TOKENS / (time.perf_counter() - start)


def read_rate(size):
    """The bytes a second at which all threads can go through this many bytes, again and again."""
    values, times = torch.ones(size // 4), []
    for _ in range(50):
        start = time.perf_counter()
        values.sum()
        times.append(time.perf_counter() - start)
    return size / statistics.median(times)


def race(model, path, int8):
    peers = [PeerStepper(path, threads) for threads in sorted({1, torch.get_num_threads()})]
    ours, first = LanguageStepper(model.network, int8), np.array([2])
    for _ in range(3):
        expected, found = ours.step(first), peers[0].step(first)
    assert np.abs(expected - found).max() < (0.1 if int8 else 1e-4) * np.abs(expected).max()
    jobs = [lambda: model.generate(length=TOKENS, seed=0, int8=int8)]
    jobs += [lambda peer=peer: peer.generate(model.tokenizer.pieces) for peer in peers]
    rounds = [list(map(tokens_per_second, jobs)) for _ in range(ROUNDS)]
    speed, *others = map(statistics.median, zip(*rounds, strict=True))
    return speed, max(others)


def compare_speeds(folder):
    print("| Model | Weights | Gatewright | ONNX Runtime | Ratio | Weights read, GB/s | Plain read, GB/s |")
    print("| --- " * 7 + "|")
    ratios = {False: [], True: []}
    for name, sizes in MODELS.items():
        model = random_model(*sizes)
        paths = {False: folder / "float.onnx", True: folder / "int8.onnx"}
        onnx.save(onnx_model(model.network), paths[False])
        quantize_dynamic(paths[False], paths[True], ["LSTM", "MatMul"], weight_type=QuantType.QInt8)
        count = sum(
            w.numel() for n, w in model.network.named_parameters() if w.dim() > 1 and n != "embedding"
        )
        for int8, path in paths.items():
            ours, theirs = race(model, path, int8)
            ratios[int8].append(ours / theirs)
            size = count * (1 if int8 else 4)
            figures = f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}x | {ours * size / 1e9:.0f}"
            print(
                f"| {name} | {'int8' if int8 else 'float32'} | {figures} | {read_rate(size) / 1e9:.0f} |",
                flush=True,
            )
    means = [statistics.geometric_mean(values) for values in ratios.values()]
    print("\nGeometric means: {:.2f}x in float32, {:.2f}x in int8".format(*means))


def compare_perplexities(model, text):
    ids = texts.encode_text(model.read(text), model.tokenizer).read()
    for int8 in (False, True):
        stepper, total = LanguageStepper(model.network, int8), 0.0
        for token, target in zip(np.append(texts.END, ids[:-1])[:, None], ids, strict=True):
            logits = stepper.step(token)[0]
            top = logits.max()
            total += float(np.log(np.exp(logits - top).sum()) + top - logits[target])
        print(f"{'int8' if int8 else 'float32'}: perplexity {math.exp(total / len(ids)):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", help="a trained model's folder")
    parser.add_argument("--text", default="ptb:valid")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.model:
        compare_perplexities(gw.load(arguments.model), arguments.text)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare_speeds(Path(scratch))
