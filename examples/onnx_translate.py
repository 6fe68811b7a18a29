"""Translate standard input, greedily, with an exported translator, onnxruntime and NumPy alone."""

import argparse
import json
import math
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnx_tokens import Tokens


def run(session, inputs):
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def translate(folder, lines):
    description = json.loads((folder / "export.json").read_bytes())
    if description["kind"] != "translator":
        sys.exit(f"{folder} holds a {description['kind']}. Give an exported translator.")
    source, target = Tokens(description["source_tokenizer"]), Tokens(description["target_tokenizer"])
    encoder, decoder = (
        onnxruntime.InferenceSession(folder / name, providers=["CPUExecutionProvider"])
        for name in ("encoder.onnx", "decoder.onnx")
    )
    with np.load(folder / "initial_state.npz") as arrays:
        first = dict(arrays)

    def write(ids):
        memory = run(encoder, {"source": np.int64(ids)[:, None], "lengths": np.int64([len(ids)])})
        token, state = target.end, first
        for _ in range(math.ceil(2 * description["length_ratio"] * len(ids)) + 10):
            results = run(decoder, {"tokens": np.int64([token]), **memory, **state})
            state = {name: results[f"next_{name}"] for name in first}
            results["logits"][0, target.description["unwritable"]] = -np.inf
            token = results["logits"][0].argmax()
            if token == target.end:
                return
            yield target.pieces[token]

    for line in lines:
        ids = source.ids(source.split(" ".join(line.split())))
        yield " ".join(target.join(write([*ids, source.end])).split()) if ids else ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written by `gatewright export`")
    sys.stdin.reconfigure(encoding="utf-8-sig", newline=None)
    sys.stdout.reconfigure(encoding="utf-8")
    for translation in translate(parser.parse_args().folder, sys.stdin):
        print(translation, flush=True)
