"""Torch's operations in terms of the graph's: one row each, with the arguments of its ATen schema.

The rows named `_backward` are operations that autograd calls; the compiler derives nothing itself.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from gatewright.compiler.contract import counted, cumulative, matmul, reduced, summed
from gatewright.compiler.pointwise import (
    POINTWISE,
    absolute,
    equal,
    exp,
    log,
    power,
    scaled_by,
    sigmoid,
    sqrt,
)
from gatewright.compiler.symbols import Symbol
from gatewright.errors import CompileError

MOVES = frozenset(
    {"cat", "stack", "clone", "flip", "roll", "repeat", "slice_backward", "select_backward"}
    | {"slice_scatter", "select_scatter", "split_with_sizes_copy", "tril", "triu"}
    | {"diag_embed", "diagonal_backward"}
)
"""Operations that only move elements or fill in zeros, so they run on names as they are."""

FILLS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor"], lambda *_: 0),
    **dict.fromkeys(["empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"], lambda *_: 0),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda *_: 1),
    **dict.fromkeys(["full", "full_like", "new_full", "fill", "scalar_tensor"], lambda *args: args[-1]),
}

DRAWS: dict[str, Callable[..., tuple[str, tuple[Any, ...]]]] = {
    **dict.fromkeys(["rand", "rand_like"], lambda _: ("uniform_", ())),
    **dict.fromkeys(["randn", "randn_like"], lambda _: ("normal_", ())),
    "bernoulli_": lambda _, p=0.5: ("bernoulli_", (p,)),
    "bernoulli": lambda x, p=None: ("bernoulli_", (x if p is None else p,)),
    "uniform_": lambda _, *bounds: ("uniform_", bounds),
    "normal_": lambda _, *moments: ("normal_", moments),
    "exponential_": lambda _, *rate: ("exponential_", rate),
}
"""Random operations, as the in-place method that draws the same numbers and its arguments."""


def _halves(x: Symbol, dim: int) -> list[Symbol]:
    half = x.shape[dim] // 2
    return [x.moved(lambda names, at=at: names.take(range(at, at + half), dim)) for at in (0, half)]  # type: ignore[misc]


def _glu_backward(g: Symbol, x: Symbol, dim: int) -> Symbol:
    value, gate = _halves(x, dim)
    gate = sigmoid(gate)
    return (g * gate).joined(g * value * gate * (1 - gate), dim)


def _mean(x: Symbol, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Symbol:
    return reduced("sum", x, dim, keepdim) * (1 / counted(x, dim))


def _variance(x: Symbol, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Symbol:
    centred = x - _mean(x, dim, True)
    freedom = counted(x, dim) - (1 if correction is None else correction)
    return reduced("sum", centred * centred, dim, keepdim) / max(freedom, 0)


def _norm(x: Symbol, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Symbol:
    if ord == math.inf:
        return reduced("amax", absolute(x), dim, keepdim)
    if ord <= 0:
        raise CompileError(f"has the order {ord}")
    return power(reduced("sum", power(x if ord == 2 else absolute(x), ord), dim, keepdim), 1 / ord)


def _shifted(x: Symbol, dim: Any) -> Symbol:
    return x - reduced("amax", x, dim)


def _softmax(x: Symbol, dim: int, *_: Any) -> Symbol:
    powers = exp(_shifted(x, dim))
    return powers * (1 / reduced("sum", powers, dim))


def _logsumexp(x: Symbol, dim: Any, keepdim: bool = False) -> Symbol:
    most = reduced("amax", x, dim)
    most = equal(absolute(most), math.inf).where(0, most)
    return reduced("sum", log(reduced("sum", exp(x - most), dim)) + most, dim, keepdim)


def _layer_norm(x: Symbol, shape: Sequence[int], gain: Any, shift: Any, eps: float) -> tuple[Symbol, ...]:
    dims = range(-len(shape), 0)
    mean = _mean(x, dims, True)
    scale = 1 / sqrt(_variance(x, dims, 0, True) + eps)
    y = (x - mean) * scale * (1 if gain is None else gain)
    return y + (0 if shift is None else shift), mean, scale


def _layer_norm_backward(
    g: Symbol, x: Symbol, shape: Sequence[int], mean: Symbol, scale: Symbol, gain: Any, _: Any, wanted: Any
) -> tuple[Any, ...]:
    dims, others = range(-len(shape), 0), range(len(x.shape) - len(shape))
    normal = (x - mean) * scale
    inner = g if gain is None else g * gain
    to_x = (inner - _mean(inner, dims, True) - normal * _mean(inner * normal, dims, True)) * scale
    return to_x, summed(g * normal, others) if wanted[1] else None, summed(g, others) if wanted[2] else None


def _group_norm(
    x: Symbol, gain: Any, shift: Any, rows: int, width: int, area: int, groups: int, eps: float
) -> tuple[Symbol, ...]:
    y, *statistics = _layer_norm(x.reshaped(rows, groups, width // groups), [0], None, None, eps)
    y = y.reshaped(rows, width) * (1 if gain is None else gain) + (0 if shift is None else shift)
    return y, *(statistic.reshaped(rows, groups) for statistic in statistics)


def _group_norm_backward(
    g: Symbol, x: Symbol, mean: Symbol, scale: Symbol, gain: Any, *sizes: Any
) -> tuple[Any, ...]:
    rows, width, _, groups, wanted = sizes
    inner, x, mean, scale = (
        t.reshaped(rows, groups, -1) for t in (g if gain is None else g * gain, x, mean, scale)
    )
    to_x = _layer_norm_backward(inner, x, [0], mean, scale, None, None, [True, False, False])[0]
    normal = ((x - mean) * scale).reshaped(rows, width)
    return (
        to_x.reshaped(rows, width),
        summed(g * normal, 0) if wanted[1] else None,
        summed(g, 0) if wanted[2] else None,
    )


def _positions(x: Symbol, dim: int) -> Symbol:
    return x.algebra.counting(x.shape[dim]).reshaped(-1, *[1] * (len(x.shape) - 1 - dim % len(x.shape)))


def _largest(x: Symbol, dim: int, keepdim: bool = False) -> tuple[Symbol, Symbol]:
    """The values, and the first position of each."""
    most, backwards = reduced("amax", x, dim), -_positions(x, dim)
    first = -reduced("amax", (equal(x, most) + x.apply("ne", x)).where(backwards, -math.inf), dim, keepdim)
    return reduced("amax", most, dim, keepdim), first


def _at(x: Symbol, dim: int, index: Symbol) -> Symbol:
    if index.shape[dim] != 1 or counted(index, None) * x.shape[dim] != counted(x, None):
        raise CompileError("has more than one index for each vector")
    return equal(_positions(x, dim), index)


def _affine(bias: Symbol, product: Any, beta: float, alpha: float) -> Symbol:
    if not isinstance(product, Symbol):
        raise CompileError("mixes the rows of the batch")
    return scaled_by(product, alpha) + (scaled_by(bias, beta) if beta else 0)


def _matrix_vector(matrix: Symbol, vector: Symbol) -> Any:
    return summed(matrix * vector, -1)


RULES: dict[str, Callable[..., Any]] = POINTWISE | {
    # Along a row
    "glu": lambda x, dim=-1: _halves(x, dim)[0] * sigmoid(_halves(x, dim)[1]),
    "glu_backward": _glu_backward,
    "any": lambda x, dim, keepdim=False: reduced("amax", x.apply("ne", 0), dim, keepdim),
    "all": lambda x, dim, keepdim=False: 1 - reduced("amax", equal(x, 0), dim, keepdim),
    "sum": lambda x, dim=None, keepdim=False, dtype=None: summed(x, dim, keepdim),
    "mean": _mean,
    "var": _variance,
    "var_mean": lambda x, dim=None, correction=None, keepdim=False: (
        _variance(x, dim, correction, keepdim),
        _mean(x, dim, keepdim),
    ),
    "std": lambda *args, **kwargs: sqrt(_variance(*args, **kwargs)),
    "amax": lambda x, dim=None, keepdim=False: reduced("amax", x, dim, keepdim),
    "amin": lambda x, dim=None, keepdim=False: -reduced("amax", -x, dim, keepdim),
    "max": _largest,
    "min": lambda x, dim, keepdim=False: (-_largest(-x, dim, keepdim)[0], _largest(-x, dim, keepdim)[1]),
    "argmax": lambda x, dim, keepdim=False: _largest(x, dim, keepdim)[1],
    "argmin": lambda x, dim, keepdim=False: _largest(-x, dim, keepdim)[1],
    "gather": lambda x, dim, index: reduced("sum", _at(x, dim, index).where(x, 0), dim),
    "scatter": lambda x, dim, index, value: _at(x, dim, index).where(value, x),
    "scatter_add": lambda x, dim, index, value: _at(x, dim, index).where(x + value, x),
    "linalg_vector_norm": _norm,
    "cumsum": lambda x, dim, dtype=None: cumulative(x, dim),
    "logsumexp": _logsumexp,
    "_softmax": _softmax,
    "_softmax_backward_data": lambda g, y, dim, _: y * (g - reduced("sum", g * y, dim)),
    "_log_softmax": lambda x, dim, _: _shifted(x, dim) - log(reduced("sum", exp(_shifted(x, dim)), dim)),
    "_log_softmax_backward_data": lambda g, y, dim, _: g - exp(y) * reduced("sum", g, dim),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    # Products
    "mm": matmul,
    "bmm": matmul,
    "mv": _matrix_vector,
    "addmm": lambda bias, a, b, beta=1, alpha=1: _affine(bias, matmul(a, b), beta, alpha),
    "baddbmm": lambda bias, a, b, beta=1, alpha=1: _affine(bias, matmul(a, b), beta, alpha),
    "addmv": lambda bias, a, b, beta=1, alpha=1: _affine(bias, _matrix_vector(a, b), beta, alpha),
}
