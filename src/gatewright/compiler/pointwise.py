"""Torch's operations that work element by element, in terms of the graph's primitives."""

import math
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

from gatewright.compiler.symbols import Symbol

Number = Symbol | float

PRIMITIVES = (
    *("abs", "neg", "sqrt", "exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "sin", "cos"),
    *("floor", "trunc", "mul", "maximum", "minimum", "lt", "le", "eq", "ne", "where", "remainder"),
)


def _apply(op: str, *args: Number) -> Symbol:
    return next(arg for arg in args if isinstance(arg, Symbol)).algebra.pointwise(op, *args)


def _primitive(op: str) -> Callable[..., Symbol]:
    return lambda *args: _apply(op, *args)


exp, log, log1p, sqrt, sigmoid, tanh, absolute, floor, equal = map(
    _primitive, ("exp", "log", "log1p", "sqrt", "sigmoid", "tanh", "abs", "floor", "eq")
)


def scaled_by(x: Any, factor: float) -> Any:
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


def power(base: Any, exponent: Any) -> Symbol:
    if isinstance(exponent, Symbol):
        base = base if isinstance(base, Symbol) else exponent.algebra.constant(base)
        parity = exponent.apply("remainder", 2)
        sign = (base < 0).where(equal(parity, 0).where(1, equal(parity, 1).where(-1, math.nan)), 1)
        return equal(exponent, 0).where(1, sign * exp(exponent * log(absolute(base))))
    if abs(exponent) > 8 or 2 * exponent % 1:
        return power(base, base.algebra.constant(exponent))
    if exponent < 0:
        return 1 / power(base, -exponent)
    factors = [base] * int(exponent) + ([sqrt(base)] if exponent % 1 else [])
    return reduce(lambda a, b: a * b, factors, base.algebra.constant(1))


def _nan_to_num(x: Symbol, nan: Any = None, above: Any = None, below: Any = None) -> Symbol:
    most = sys.float_info.max if x.algebra.dtype == "f64" else (2 - 2**-23) * 2**127
    x = equal(x, math.inf).where(most if above is None else above, x)
    x = equal(x, -math.inf).where(-most if below is None else below, x)
    return equal(x, x).where(x, nan or 0)


def _atan2(y: Symbol, x: Symbol) -> Symbol:
    angle = equal(absolute(y), absolute(x)).where(y.apply("ne", 0), absolute(y / x)).apply("atan")
    # v + 1 / v has the sign of v, be that a zero or an infinity.
    angle = (x + 1 / x < 0).where(math.pi - angle, angle)
    return (y + 1 / y < 0).where(-angle, angle)


def _masked_put(x: Symbol, masks: list[Symbol], value: Symbol, accumulate: bool = False, *_: Any) -> Symbol:
    """As in `x[x < 0] = 0`."""
    (mask,) = masks
    return mask.where(x + value if accumulate else value, x)


def _logaddexp(a: Symbol, b: Symbol) -> Symbol:
    return a.apply("maximum", b) + log1p(exp(equal(a, b).where(0, -absolute(a - b))))


def _softplus(x: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    scaled = scaled_by(x, beta)
    return (scaled > threshold).where(x, scaled_by(log1p(exp(scaled)), 1 / beta))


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


POINTWISE: dict[str, Callable[..., Any]] = {op: _primitive(op) for op in PRIMITIVES} | {
    # Arithmetic
    "add": lambda a, b, alpha=1: a + scaled_by(b, alpha),
    "sub": lambda a, b, alpha=1: a - scaled_by(b, alpha),
    "rsub": lambda a, b, alpha=1: b - scaled_by(a, alpha),
    "div": _divide,
    "floor_divide": lambda a, b: _divide(a, b, "floor"),
    "fmod": lambda a, b: _sign(a) * absolute(a).apply("remainder", absolute(b + a.algebra.constant(0))),
    "addcmul": lambda x, a, b, value=1: x + scaled_by(a * b, value),
    "addcdiv": lambda x, a, b, value=1: x + scaled_by(a / b, value),
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": power,
    "exp2": lambda x: exp(x * math.log(2)),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "sinh": lambda x: 0.5 * (x.apply("expm1") - (-x).apply("expm1")),
    "cosh": lambda x: 0.5 * (exp(x) + exp(-x)),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "atan": lambda x: x.apply("atan"),
    "atan2": _atan2,
    "asin": lambda x: (x / sqrt((1 - x) * (1 + x))).apply("atan"),
    "acos": lambda x: 2 * sqrt((1 - x) / (1 + x)).apply("atan"),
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
    "alias_copy": Symbol.stored,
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
    "index_put": _masked_put,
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
    "celu": lambda x, alpha=1: POINTWISE["elu"](x, alpha, 1, 1 / alpha),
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
}
