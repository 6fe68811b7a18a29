"""What the exports of every kind of model share: named states, tokenizers, and the check."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from torch import Tensor

from gatewright.compiler.onnx import Writer
from gatewright.errors import GatewrightError
from gatewright.text import END, UNKNOWN, Tokenizer
from gatewright.text.tokens.bpe import word_pattern
from gatewright.text.tokens.words import word_patterns

CHECKED_SHAPES = ((9, 1), (1, 3), (5, 4))
"""Steps and rows. A trace has one step, and 2 rows or a prime number from 7 up."""
TOLERANCE = 1e-3


class Bundle(NamedTuple):
    """An export that has passed its check."""

    description: dict[str, Any]
    files: dict[str, bytes]
    difference: float


def name_state(cells: Iterable[Any], parts: Sequence[Tensor]) -> dict[str, Tensor]:
    """Names for tensors of (batch, width) that go cell by cell."""
    names = [f"state_{name}_{index}" for index, cell in enumerate(cells) for name in cell.state]
    return dict(zip(names, parts, strict=True))


def as_next(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A state under the names that it has as an output."""
    return {f"next_{name}": part for name, part in state.items()}


def take_state(w: Writer, state: Mapping[str, Tensor]) -> list[str]:
    return [w.input(name, part.dtype, "batch", part.shape[-1]) for name, part in state.items()]


def give_state(w: Writer, state: Mapping[str, Tensor], values: Sequence[str]) -> None:
    for (name, part), value in zip(as_next(state).items(), values, strict=True):
        w.output(name, value, part.dtype, "batch", part.shape[-1])


def state_file(state: Mapping[str, Tensor]) -> dict[str, bytes]:
    contents = io.BytesIO()
    arrays: Any = {name: part.detach().numpy() for name, part in state.items()}
    np.savez(contents, **arrays)
    return {"initial_state.npz": contents.getvalue()}


def describe_tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    """The tokenizer's own file, and what that leaves to the code."""
    description = json.loads(tokenizer.to_json())
    description |= {"end": END, "unknown": UNKNOWN, "unwritable": tokenizer.unwritable}
    if tokenizer.kind == "bpe":
        description["split"] = word_pattern().pattern
    if tokenizer.kind == "word":
        description["word"], description["split"] = (pattern.pattern for pattern in word_patterns())
    return description


class Check:
    """Compares onnxruntime with PyTorch. A difference is relative to an output's largest entry, or to 1."""

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.difference = 0.0
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no base class of their own.
            raise _refusal(error) from error

    def __call__(self, inputs: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
        try:
            results = self._session.run(list(expected), {n: t.detach().numpy() for n, t in inputs.items()})
        except Exception as error:
            raise _refusal(error) from error
        for (name, tensor), result in zip(expected.items(), results, strict=True):
            difference = _difference(result, tensor.double().numpy())
            if not difference <= TOLERANCE:
                raise GatewrightError(
                    f"The export failed its check and was not written: `{name}` {tuple(tensor.shape)} "
                    f"differs from PyTorch's by {difference:.2g}. See that the cell's step depends only on "
                    "its arguments and weights, and does not magnify rounding errors."
                )
            self.difference = max(self.difference, difference)


def _difference(result: np.ndarray, expected: np.ndarray) -> float:
    finite = np.isfinite(expected)
    if result.shape != expected.shape or not np.array_equal(
        result[~finite], expected[~finite], equal_nan=True
    ):
        return np.inf
    gaps = np.abs(result[finite] - expected[finite])
    return float(gaps.max(initial=0) / np.abs(expected[finite]).max(initial=1))


def _refusal(error: Exception) -> GatewrightError:
    cause = str(error).splitlines()[0]
    return GatewrightError(f"onnxruntime cannot run the export, so it was not written: {cause}. Upgrade it.")
