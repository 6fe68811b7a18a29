"""A translator as two graphs: the encoder over whole sentences, and one step of the decoder.

A trace has fixed widths, so what spans the source's length is written out here. All the rest is traced.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gatewright.compiler import Tensors
from gatewright.compiler.onnx import OnnxStep, Writer
from gatewright.models import export_parts as parts
from gatewright.models import flat_state
from gatewright.models.export_layer import first_state, real_positions, write_layer
from gatewright.models.translator import KIND
from gatewright.models.translator_network import Memory, TranslatorNetwork
from gatewright.text import Tokenizer


def bundle_translator(network: TranslatorNetwork, source: Tokenizer, target: Tokenizer) -> parts.Bundle:
    first = [part for block in _layers(network.decoder) for part in first_state(block.recurrent).values()]
    state = parts.name_state(_decoder_cells(network), first)
    encoder, decoder = _encoder(network), _decoder(network, state)
    description = {
        "kind": KIND,
        "state": list(state),
        "length_ratio": network.architecture.length_ratio,
        "source_tokenizer": parts.describe_tokenizer(source),
        "target_tokenizer": parts.describe_tokenizer(target),
    }
    files = {"encoder.onnx": encoder, "decoder.onnx": decoder} | parts.state_file(state)
    return parts.Bundle(description, files, _check(encoder, decoder, network, state))


def _encoder(network: TranslatorNetwork) -> bytes:
    w, a, dtype = Writer(), network.architecture, network.bias.dtype

    def each(x: str, width: int, *modules: nn.Module) -> str:
        """Modules at every position of (steps, batch, width)."""
        y = _apply(w, w("Flatten", x, axis=2), width, dtype, *modules)
        return w("Reshape", y, w("Concat", w("Shape", x, end=2), [-1], axis=0))

    x = _embed(w, network.source_embedding, w.input("source", torch.int64, "steps", "sources"))
    lengths = w.input("lengths", torch.int64, "sources")
    real, rows = real_positions(w, x, lengths), w("Concat", w("Shape", lengths), [1], axis=0)
    for block in _layers(network.encoder):
        state = [w("Expand", part, rows) for part in first_state(block.recurrent).values()]
        y, _ = write_layer(w, block.recurrent, each(x, a.embedding, block.before), real, state)
        x = w("Add", x, each(y, block.recurrent.output_size, block.projection, block.after))
    x, real = each(x, a.embedding, network.encoder_norm), w.cast(real, dtype)
    total, count = (w("ReduceSum", value, [0], keepdims=0) for value in (w("Mul", x, real), real))
    memory = [
        _apply(w, w("Div", total, count), a.embedding, dtype, network.summary),
        w("Unsqueeze", w("Transpose", w("Log", real), perm=[1, 2, 0]), [1]),
    ]
    for attention in _layers(network.attention):
        both = w("Reshape", each(x, a.embedding, attention.key_value), [0, 0, 2, a.heads, -1])
        both = w("Transpose", both, perm=[2, 1, 3, 0, 4])
        memory += [w("Gather", both, 0), w("Gather", both, 1)]
    for (name, shape), value in zip(_memory_shapes(network).items(), memory, strict=True):
        w.output(name, value, dtype, *shape)
    return w.finish()


def _decoder(network: TranslatorNetwork, state: Mapping[str, Tensor]) -> bytes:
    w, a, dtype = Writer(), network.architecture, network.bias.dtype
    width, head = a.embedding, a.embedding // a.heads
    example = {"x": network.bias.new_zeros(1, width)}

    x = _embed(w, network.target_embedding, w.input("tokens", torch.int64, "batch"))
    summary, mask, *memory = (w.input(name, dtype, *shape) for name, shape in _memory_shapes(network).items())
    old, new = parts.take_state(w, state), list[str]()

    def by_source(rows: str, *shape: int) -> str:
        return w("Reshape", rows, w("Concat", w("Shape", summary, end=1), [-1, *shape], axis=0))

    x = w("Flatten", w("Add", by_source(x, width), w("Unsqueeze", summary, [1])), axis=2)
    blocks = zip(_layers(network.decoder), _layers(network.attention), memory[::2], memory[1::2], strict=True)
    for block, attention, keys, values in blocks:
        first = list(first_state(block.recurrent).values())
        (y,), last = OnnxStep(block, _block_step, example, first).once(w, [x], old[len(new) :][: len(first)])
        new += last
        x = w("Add", x, y)
        queries = w(
            "Mul", _apply(w, x, width, dtype, attention.norm, attention.query), _like(head**-0.5, dtype)
        )
        queries = w("Transpose", by_source(queries, a.heads, head), perm=[0, 2, 1, 3])
        scores = w(
            "MatMul", queries, w("Transpose", keys, perm=[0, 1, 3, 2])
        )  # (sources, heads, beams, steps)
        weights = w("Softmax", w("Add", scores, mask))
        found = w("Flatten", w("Transpose", w("MatMul", weights, values), perm=[0, 2, 1, 3]), axis=2)
        x = w("Add", x, _apply(w, found, width, dtype, attention.output))
    if network.feed_forward is not None:
        x = w("Add", x, _apply(w, x, width, dtype, network.feed_forward))
    features = _apply(w, x, width, dtype, network.decoder_norm)
    logits = w("Gemm", features, network.output_weight, network.bias, transB=1)
    w.output("logits", logits, dtype, "batch", a.target_vocabulary)
    averaged = w("Flatten", w("ReduceMean", weights, [1], keepdims=0), axis=2)
    w.output("attention", averaged, dtype, "batch", "steps")
    parts.give_state(w, state, new)
    return w.finish()


def _check(encoder: bytes, decoder: bytes, network: TranslatorNetwork, first: Mapping[str, Tensor]) -> float:
    check_encoder, check_decoder, a = parts.Check(encoder), parts.Check(decoder), network.architecture
    for beams, (steps, sources) in enumerate(parts.CHECKED_SHAPES, 1):
        source = torch.randint(a.source_vocabulary, (steps, sources))
        lengths = steps - torch.arange(sources) % steps
        memory = network.encode(source, lengths)
        remembered = dict(zip(_memory_shapes(network), _flat(memory), strict=True))
        check_encoder({"source": source, "lengths": lengths}, remembered)
        state, named = None, {name: part.expand(sources * beams, -1) for name, part in first.items()}
        for tokens in torch.randint(a.target_vocabulary, (3, sources * beams)):
            inputs, weights = {"tokens": tokens} | remembered | named, list[Tensor]()
            features, state = network.decode(tokens[None], memory, state, weights=weights)
            flat = [part for block in state for part in flat_state.cell_by_cell(block)]
            named = parts.name_state(_decoder_cells(network), flat)
            expected = {
                "logits": F.linear(features[0], network.output_weight, network.bias),
                "attention": weights[-1].mean(1).flatten(0, 1),
            }
            check_decoder(inputs, expected | parts.as_next(named))
    return max(check_encoder.difference, check_decoder.difference)


def _memory_shapes(network: TranslatorNetwork) -> dict[str, tuple[int | str, ...]]:
    a = network.architecture
    shapes: dict[str, tuple[int | str, ...]] = {"summary": ("sources", a.embedding)}
    shapes["mask"] = ("sources", 1, 1, "steps")
    for block in range(a.decoder_blocks):
        shapes[f"keys_{block}"] = shapes[f"values_{block}"] = (
            "sources",
            a.heads,
            "steps",
            a.embedding // a.heads,
        )
    return shapes


def _flat(memory: Memory) -> list[Tensor]:
    pairs = zip(memory.keys, memory.values, strict=True)
    return [memory.summary, memory.mask, *(part for pair in pairs for part in pair)]


def _block_step(block: Any, inputs: Mapping[str, Tensor], state: Tensors) -> tuple[Tensors, Tensors]:
    y, last = block(inputs["x"][None], flat_state.stacked(block.recurrent, state), None)
    return (y[0],), flat_state.cell_by_cell(last)


def _apply(w: Writer, x: str, width: int, dtype: torch.dtype, *modules: nn.Module) -> str:
    """Modules without a state, one after another, on (rows, width)."""
    example = {"x": torch.zeros(1, width, dtype=dtype)}
    step = OnnxStep(nn.Sequential(*modules), lambda chain, inputs, _: ((chain(inputs["x"]),), ()), example)
    return step.once(w, [x])[0][0]


def _embed(w: Writer, table: Tensor, ids: str) -> str:
    return w("Mul", w("Gather", table, ids), _like(table.shape[1] ** 0.5, table.dtype))


def _like(number: float, dtype: torch.dtype) -> Tensor:
    return torch.tensor(number, dtype=dtype)


def _layers(modules: nn.ModuleList) -> Sequence[Any]:
    return list(modules)


def _decoder_cells(network: TranslatorNetwork) -> list[Any]:
    return [cell for block in _layers(network.decoder) for cell in block.recurrent.cells]
