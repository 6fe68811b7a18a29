"""A language model as one graph: a look-up, then the step that generation runs."""

import torch
from torch.nn import functional as F

from gatewright.compiler.onnx import OnnxStep, Writer
from gatewright.models import export_parts as parts
from gatewright.models import flat_state
from gatewright.models.language import KIND
from gatewright.models.network import LanguageNetwork
from gatewright.models.stepper import first_step, token_step
from gatewright.text import END, Tokenizer


def bundle_language_model(network: LanguageNetwork, tokenizer: Tokenizer) -> parts.Bundle:
    inputs, first = first_step(network)
    step = OnnxStep(network, token_step, inputs, first)
    state, vocabulary = parts.name_state(network.recurrent.cells, first), len(network.bias)

    w = Writer()
    tokens = w.input("tokens", torch.int64, "steps", "batch")
    column = w("Unsqueeze", tokens, [2])
    if network.embedding is None:
        x = w.cast(w("Equal", column, torch.arange(vocabulary)), network.bias.dtype)
    else:
        x = w("Gather", network.embedding, tokens)
    reset = [w("Equal", column, END)] if "reset" in inputs else []
    (logits,), last = step.scan(w, [x, *reset], parts.take_state(w, state))
    w.output("logits", logits, network.bias.dtype, "steps", "batch", vocabulary)
    parts.give_state(w, state, last)
    graph = w.finish()

    description = {
        "kind": KIND,
        "state": list(state),
        "lines": network.architecture.lines,
        "tokenizer": parts.describe_tokenizer(tokenizer),
    }
    files = {"model.onnx": graph} | parts.state_file(state)
    return parts.Bundle(description, files, _check(graph, network, state))


def _check(graph: bytes, network: LanguageNetwork, first: dict[str, torch.Tensor]) -> float:
    check = parts.Check(graph)
    for steps, batch in parts.CHECKED_SHAPES:
        state, named = None, {name: part.expand(batch, -1) for name, part in first.items()}
        for _ in range(2):  # The second call goes on from the first one's state.
            tokens = torch.randint(len(network.bias), (steps, batch))
            tokens[steps // 2, 1::2] = END
            inputs = {"tokens": tokens} | named
            features, state = network(tokens, state)
            named = parts.name_state(network.recurrent.cells, flat_state.cell_by_cell(state))
            logits = F.linear(features, network.output_weight, network.bias)
            check(inputs, {"logits": logits} | parts.as_next(named))
    return check.difference
