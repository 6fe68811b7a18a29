"""Torch's operations in terms of the graph's: one row each, with the arguments of its ATen schema.

The rows named `_backward` are operations that autograd calls; the compiler derives nothing itself.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from gatewright.compiler.contract import counted, cumulative, matmul, reduced, summed
from gatewright.compiler.symbols import Symbol
from gatewright.errors import CompileError

Number = Symbol | float

PRIMITIVES = (
    *("abs", "neg", "sqrt", "exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "sin", "cos"),
    *("floor", "trunc", "mul", "maximum", "minimum", "lt", "le", "eq", "ne", "where", "remainder"),
)

MOVES = frozenset(
    {"cat", "stack", "clone", "flip", "roll", "repeat", "slice_backward", "select_backward"}
    | {"slice_scatter", "select_scatter", "split_with_sizes_copy", "tril", "triu"}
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


def _apply(op: str, *args: Number) -> Symbol:
    return next(arg for arg in args if isinstance(arg, Symbol)).algebra.pointwise(op, *args)


def _primitive(op: str) -> Callable[..., Symbol]:
    return lambda *args: _apply(op, *args)


exp, log, log1p, sqrt, sigmoid, tanh, absolute, floor, equal = map(
    _primitive, ("exp", "log", "log1p", "sqrt", "sigmoid", "tanh", "abs", "floor", "eq")
)


def _scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode == "floor":
        return ((a - _apply("remainder", a, b)) / b).apply("round")
    return (a / b).apply("trunc") if rounding_mode else a / b


def _clamp(x: Symbol, min: Number | None = None, max: Number | None = None) -> Symbol:
    x = x if min is None else x.apply("maximum", min)
    return x if max is None else x.apply("minimum", max)


def _sign(x: Symbol) -> Symbol:
    return (x > 0) - (x < 0)


def _power(base: Any, exponent: Any) -> Symbol:
    if isinstance(exponent, Symbol):
        base = base if isinstance(base, Symbol) else exponent.algebra.constant(base)
        parity = exponent.apply("remainder", 2)
        sign = (base < 0).where(equal(parity, 0).where(1, equal(parity, 1).where(-1, math.nan)), 1)
        return equal(exponent, 0).where(1, sign * exp(exponent * log(absolute(base))))
    if abs(exponent) > 8 or 2 * exponent % 1:
        return _power(base, base.algebra.constant(exponent))
    if exponent < 0:
        return 1 / _power(base, -exponent)
    factors = [base] * int(exponent) + ([sqrt(base)] if exponent % 1 else [])
    return reduce(lambda a, b: a * b, factors, base.algebra.constant(1))


def _nan_to_num(x: Symbol, nan: Any = None, above: Any = None, below: Any = None) -> Symbol:
    most = sys.float_info.max if x.algebra.dtype == "f64" else (2 - 2**-23) * 2**127
    x = equal(x, math.inf).where(most if above is None else above, x)
    x = equal(x, -math.inf).where(-most if below is None else below, x)
    return equal(x, x).where(x, nan or 0)


def _softplus(x: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    scaled = _scaled(x, beta)
    return (scaled > threshold).where(x, _scaled(log1p(exp(scaled)), 1 / beta))


def _softplus_slope(x: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    return (x * beta > threshold).where(1, sigmoid(x * beta))


def _elu_backward(g: Symbol, alpha: float, scale: float, rate: float, is_result: bool, x: Symbol) -> Symbol:
    below = (x + alpha * scale) * rate if is_result else exp(x * rate) * (alpha * scale * rate)
    return (x <= 0).where(g * below, g * scale)


def _gelu_gate(x: Symbol, approximate: str) -> Symbol:
    if approximate == "tanh":
        return sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 + 0.5 * (x * math.sqrt(0.5)).apply("erf")


def _gelu_backward(g: Symbol, x: Symbol, approximate: str = "none") -> Symbol:
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        return g * (gate + x * gate * (1 - gate) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x * x))
    return g * (gate + x * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))


def _mish_backward(g: Symbol, x: Symbol) -> Symbol:
    gate = tanh(_softplus(x))
    return g * (gate + x * sigmoid(x) * (1 - gate * gate))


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
    return _power(reduced("sum", _power(x if ord == 2 else absolute(x), ord), dim, keepdim), 1 / ord)


def _shifted(x: Symbol, dim: Any) -> Symbol:
    return x - reduced("amax", x, dim)


def _softmax(x: Symbol, dim: int, *_: Any) -> Symbol:
    powers = exp(_shifted(x, dim))
    return powers * (1 / reduced("sum", powers, dim))


def _logsumexp(x: Symbol, dim: Any, keepdim: bool = False) -> Symbol:
    most = reduced("amax", x, dim)
    most = equal(absolute(most), math.inf).where(0, most)
    return reduced("sum", log(reduced("sum", exp(x - most), dim)) + most, dim, keepdim)


def _logaddexp(a: Symbol, b: Symbol) -> Symbol:
    return a.apply("maximum", b) + log1p(exp(equal(a, b).where(0, -absolute(a - b))))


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
    return _scaled(product, alpha) + (_scaled(bias, beta) if beta else 0)


def _matrix_vector(matrix: Symbol, vector: Symbol) -> Any:
    return summed(matrix * vector, -1)


RULES: dict[str, Callable[..., Any]] = {op: _primitive(op) for op in PRIMITIVES} | {
    # Arithmetic
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "div": _divide,
    "floor_divide": lambda a, b: _divide(a, b, "floor"),
    "fmod": lambda a, b: _sign(a) * absolute(a).apply("remainder", absolute(b + a.algebra.constant(0))),
    "addcmul": lambda x, a, b, value=1: x + _scaled(a * b, value),
    "addcdiv": lambda x, a, b, value=1: x + _scaled(a / b, value),
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": _power,
    "exp2": lambda x: exp(x * math.log(2)),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "sinh": lambda x: 0.5 * (x.apply("expm1") - (-x).apply("expm1")),
    "cosh": lambda x: 0.5 * (exp(x) + exp(-x)),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "atan": lambda x: x.apply("atan"),
    "asinh": lambda x: _sign(x) * log1p(absolute(x) + x * x / (1 + sqrt(1 + x * x))),
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "logit": lambda x: log(x / (1 - x)),
    "logit_backward": lambda g, x: (x * (1 - x) >= 0).where(g / (x * (1 - x)), math.nan),
    "heaviside": lambda x, at_zero: equal(x, 0).where(at_zero, x > 0),
    "nan_to_num": _nan_to_num,
    "ceil": lambda x: -floor(-x),
    "round": lambda x: x.apply("round"),
    "frac": lambda x: x - x.apply("trunc"),
    "sign": _sign,
    "sgn": _sign,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, most: _clamp(x, None, most),
    "_to_copy": lambda x, **_: x.apply("cast"),
    "to": lambda x, *_, **__: x.apply("cast"),
    "copy": lambda _, x, *__: x.apply("cast"),
    "constant_pad_nd": lambda x, pad, value=0: x.padded(pad, value),
    # Logic
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "isnan": lambda x: x.apply("ne", x),
    "isinf": lambda x: equal(absolute(x), math.inf),
    "logical_not": lambda x: equal(x, 0),
    "logical_and": lambda a, b: a.where(b, 0),
    "logical_or": lambda a, b: a.where(1, b),
    "logical_xor": lambda a, b: equal(a, 0) - equal(b, 0),
    "masked_fill": lambda x, mask, value: mask.where(value, x),
    # Activations
    "sigmoid_backward": lambda g, y: g * (1 - y) * y,
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "relu": lambda x: _clamp(x, 0),
    "threshold": lambda x, limit, value: (x <= limit).where(value, x),
    "threshold_backward": lambda g, x, limit: (x <= limit).where(0, g),
    "leaky_relu": lambda x, slope=0.01: (x > 0).where(x, x * slope),
    "leaky_relu_backward": lambda g, x, slope, _: (x > 0).where(g, g * slope),
    "_prelu_kernel": lambda x, slope: (x > 0).where(x, x * slope),
    "_prelu_kernel_backward": lambda g, x, slope: ((x > 0).where(g, g * slope), (x > 0).where(0, g * x)),
    "elu": lambda x, alpha=1, scale=1, rate=1: (x > 0).where(x, (x * rate).apply("expm1") * alpha) * scale,
    "celu": lambda x, alpha=1: RULES["elu"](x, alpha, 1, 1 / alpha),
    "elu_backward": _elu_backward,
    "softplus": _softplus,
    "softplus_backward": lambda g, *args: g * _softplus_slope(*args),
    "log_sigmoid_forward": lambda x: (_clamp(x, None, 0) - log1p(exp(-absolute(x))), x),
    "log_sigmoid_backward": lambda g, x, _: g * sigmoid(-x),
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda g, x: g * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "mish": lambda x: x * tanh(_softplus(x)),
    "mish_backward": _mish_backward,
    "gelu": lambda x, approximate="none": x * _gelu_gate(x, approximate),
    "gelu_backward": _gelu_backward,
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "hardtanh_backward": lambda g, x, low, high: (x <= low).where(0, (x >= high).where(0, g)),
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    # Torch's kernel has this slope in single precision, whatever the dtype.
    "hardsigmoid_backward": lambda g, x: (absolute(x) < 3).where(g * 0.1666666716337204, 0),
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) / 6,
    "hardswish_backward": lambda g, x: (x <= -3).where(0, (x < 3).where(g * (x / 3 + 0.5), g)),
    "softshrink": lambda x, gap=0.5: x - _clamp(x, -gap, gap),
    "softshrink_backward": lambda g, x, gap: (absolute(x) <= gap).where(0, g),
    "hardshrink": lambda x, gap=0.5: (absolute(x) <= gap).where(0, x),
    "hardshrink_backward": lambda g, x, gap: (absolute(x) <= gap).where(0, g),
    "glu": lambda x, dim=-1: _halves(x, dim)[0] * sigmoid(_halves(x, dim)[1]),
    "glu_backward": _glu_backward,
    # Along a row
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
