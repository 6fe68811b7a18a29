"""The graph's primitives as ONNX operators, one row each."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gatewright.compiler.graph import Node
from gatewright.compiler.lower import ARRAY_DTYPES, DTYPES
from gatewright.compiler.onnx.writer import Writer

Rule = Callable[..., str]
"""Takes the writer, the node and its arguments' names."""


def _number(node: Node, value: float) -> Any:
    return np.array(value, ARRAY_DTYPES[node.dtype])


def _plain(operator: str) -> Rule:
    return lambda w, n, *args: w(operator, *args)


def _truth(operator: str) -> Rule:
    return lambda w, n, a, b: w.cast(w(operator, a, b), DTYPES[n.dtype])


def _in_float32(operator: str) -> Rule:
    return lambda w, n, x: w.cast(w(operator, w.cast(x, torch.float32)), DTYPES[n.dtype])


def _expm1(w: Writer, n: Node, x: str) -> str:
    # tanh(x / 2) (exp(x) + 1), in which nothing cancels near zero.
    return w("Mul", w("Tanh", w("Mul", x, _number(n, 0.5))), w("Add", w("Exp", x), _number(n, 1)))


def _log1p(w: Writer, n: Node, x: str) -> str:
    total = w("Add", x, _number(n, 1))
    corrected = w("Mul", w("Log", total), w("Div", x, w("Sub", total, _number(n, 1))))
    extreme = w("Or", w("Equal", total, _number(n, 1)), w("Equal", total, _number(n, math.inf)))
    return w("Where", extreme, x, corrected)


def _remainder(w: Writer, n: Node, a: str, b: str) -> str:
    rest = w("Mod", a, b, fmod=1)
    return w("Where", w("Less", w("Mul", rest, b), _number(n, 0)), w("Add", rest, b), rest)


OPERATORS: dict[str, Rule] = {
    **{op: _plain(op.title()) for op in ("add", "sub", "mul", "div", "neg", "abs", "sqrt", "floor", "round")},
    **{op: _plain(op.title()) for op in ("exp", "log", "sigmoid", "tanh", "sin")},
    "maximum": _plain("Max"),
    "minimum": _plain("Min"),
    "lt": _truth("Less"),
    "le": _truth("LessOrEqual"),
    "eq": _truth("Equal"),
    "ne": lambda w, n, a, b: w.cast(w("Not", w("Equal", a, b)), DTYPES[n.dtype]),
    "where": lambda w, n, truth, a, b: w("Where", w.cast(truth, torch.bool), a, b),
    "cast": lambda w, n, x: w.cast(x, DTYPES[n.dtype]),
    "trunc": lambda w, n, x: w("Mul", w("Sign", x), w("Floor", w("Abs", x))),
    "remainder": _remainder,
    "expm1": _expm1,
    "log1p": _log1p,
    # onnxruntime has these three in float32 only, in some releases or in all.
    "erf": _in_float32("Erf"),
    "atan": _in_float32("Atan"),
    "cos": lambda w, n, x: w("Cos", x) if n.dtype == "f32" else w("Sin", w("Add", x, math.pi / 2)),
    "const": lambda w, n: w.constant(_number(n, float.fromhex(n.detail)).reshape(1, 1)),
    "count": lambda w, n: w.constant(torch.arange(n.start, n.start + n.width, dtype=DTYPES[n.dtype])[None]),
    "spread": lambda w, n, x: w("Expand", x, [1, n.width]),
    "part": lambda w, n, x: w("Slice", x, [n.start], [n.start + n.width], [1]),
    "gather": lambda w, n, x: w("Gather", x, n.detail, axis=1),
    "sum": lambda w, n, x: w("ReduceSum", x, [1]),
    "amax": lambda w, n, x: w("ReduceMax", x, [1]),
    "cumsum": lambda w, n, x: w("CumSum", x, 1),
    "reverse_cumsum": lambda w, n, x: w("CumSum", x, 1, reverse=1),
}
"""Every primitive but `read`, `join` and `product`, which need more than their arguments."""
