"""Generate text from an exported language model, with onnxruntime and NumPy alone."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnx_tokens import Tokens


def generate(folder, prompt="", length=200, temperature=1.0, seed=None):
    description = json.loads((folder / "export.json").read_bytes())
    if description["kind"] != "language-model":
        sys.exit(f"{folder} holds a {description['kind']}. Give an exported language model.")
    tokens, names = Tokens(description["tokenizer"]), description["state"]
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    with np.load(folder / "initial_state.npz") as arrays:
        state = dict(arrays)
    random = np.random.default_rng(seed)
    writable = np.setdiff1d(np.arange(len(tokens.pieces)), description["tokenizer"]["unwritable"])

    pieces = tokens.split(prompt)
    typed = tokens.join(pieces)
    choices = writable
    # A prompt may stop inside a token, so the model chooses its last one again, among those that complete it.
    if pieces and pieces[-1] != "\n" and not tokens.is_word(pieces[-1]):
        completions = [number for number in writable if tokens.pieces[number].startswith(pieces[-1])]
        if completions:
            pieces, choices, length = pieces[:-1], completions, length + 1

    ids = [tokens.end, *tokens.ids(pieces)]
    for _ in range(length):
        inputs = {"tokens": np.array(ids, np.int64)[:, None], **state}
        logits, *values = session.run(["logits", *(f"next_{name}" for name in names)], inputs)
        state = dict(zip(names, values, strict=True))
        # The largest logit after Gumbel noise is a draw from the softmax.
        token = choices[np.argmax(logits[-1, 0, choices] + temperature * random.gumbel(size=len(choices)))]
        if token == tokens.end and description["lines"]:
            break
        pieces.append(tokens.pieces[token])
        ids, choices = [token], writable

    written = tokens.join(pieces)[len(typed) :]
    return prompt + (written.removeprefix(" ") if prompt.endswith(" ") and typed[-1:] != " " else written)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written by `gatewright export`")
    parser.add_argument("--prompt", default="")
    parser.add_argument("--length", type=int, default=200, help="tokens to write")
    parser.add_argument("--temperature", type=float, default=1.0, help="0 is greedy")
    parser.add_argument("--seed", type=int)
    sys.stdout.reconfigure(encoding="utf-8")
    print(generate(**vars(parser.parse_args())))
