"""The graph's pointwise operations on vectors.

Calls to the C library would run one lane at a time, so the usual functions are polynomials: within a few
ulp, and right at NaN and the infinities.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gatewright.compiler.cpu.builder import Value


class _Format(NamedTuple):
    mantissa: int
    bias: int
    ln2_high: float  # Short enough that its product with an exponent is exact.
    ln2_low: float
    expm1: Sequence[float]  # (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
    log_terms: int
    sine_terms: int


_FORMATS = {
    # A minimax fit.
    "float": _Format(
        23,
        127,
        0.693359375,
        -2.1219444005469057e-4,
        (0.5, 0.1666654255, 0.0416662806, 0.0083666439, 0.0013946554),
        5,
        6,
    ),
    "double": _Format(
        52,
        1023,
        0.6931471803691238,
        1.9082149292705877e-10,
        [1 / math.factorial(n) for n in range(2, 14)],
        11,
        11,
    ),
}

# A minimax fit of atanh(erf(x)) / x in x^2, for |x| <= 4.
_ERF = (1.12837927, 0.102769056, -1.91830692e-4, -6.19784761e-4, 8.7637368e-5, -5.66848261e-6, 1.41852644e-7)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _reduce(x: Value, shift: int = 0) -> tuple[Value, Value]:
    """r and 2^(n - shift), where x = n ln(2) + r. The power is 0 or infinite at the ends of its range."""
    form = _FORMATS[x.element]
    # Adding this number rounds to an integer, and leaves the biased exponent in the lowest bits.
    rounder = 1.5 * 2**form.mantissa + form.bias - shift
    rounded = x * (1 / math.log(2)) + rounder
    n = rounded - rounder
    return n * -form.ln2_low + (n * -form.ln2_high + x), (rounded.bits() << form.mantissa).bits()


def _bounded(x: Value, shift: int = 0) -> Value:
    bias = _FORMATS[x.element].bias
    return x.max((shift - bias) * math.log(2)).min((shift + bias + 1) * math.log(2))


def _exp_near_zero(r: Value) -> Value:
    return _polynomial(r, [1, 1, *_FORMATS[r.element].expm1])


def _exp(x: Value) -> Value:
    r, half_power = _reduce(_bounded(x, 1), 1)
    return _polynomial(r, [2 * term for term in (1, 1, *_FORMATS[x.element].expm1)]) * half_power


def _sigmoid(x: Value) -> Value:
    r, power = _reduce(_bounded(-x))
    return 1 / (_exp_near_zero(r) * power + 1)


def _moderate_expm1(x: Value) -> Value:
    r, power = _reduce(x)
    return (r * r * _polynomial(r, _FORMATS[x.element].expm1) + r) * power + (power - 1)


def _expm1(x: Value) -> Value:
    # Above 40, exp(x) - 1 = exp(x) = exp(x / 2)^2, which overflows at the right place.
    large = x > 40
    result = _moderate_expm1(large.select(_bounded(x, 1) * 0.5, x.max(-40)))
    return large.select((result + 1) * (result + 1), result)


def _tanh(x: Value) -> Value:
    size = x.intrinsic("fabs").min(20)
    grown = _moderate_expm1(size + size)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _log(x: Value) -> Value:
    form = _FORMATS[x.element]
    exponent = (x.bits() - x.like(math.sqrt(0.5)).bits()) >> form.mantissa
    fraction = (x.bits() - (exponent << form.mantissa)).bits()
    s = (fraction - 1) / (fraction + 1)
    n = exponent.convert("sitofp", x.element)
    series = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    result = n * form.ln2_high + (n * form.ln2_low + series)
    return (x > 0).select((x < math.inf).select(result, x), x.eq(0).select(x.like(-math.inf), math.nan))


def _log1p(x: Value) -> Value:
    # The ratio makes up for the rounding in 1 + x.
    total = x + 1
    return (total.eq(1) | total.eq(math.inf)).select(x, _log(total) * (x / (total - 1)))


def _erf(x: Value) -> Value:
    if x.element == "float":
        x = x.max(-4).min(4)
        return _tanh(x * _polynomial(x * x, _ERF))
    result = x
    for lane in range(x.lanes):
        value = x.code.call("double", "erf", x.code.emit("double", f"extractelement {x}, i32 {lane}"))
        result = result.inserted(value, lane)
    return result


def _in_double(function: Callable[..., Value], *args: Value) -> Value:
    if args[0].element == "double":
        return function(*args)
    return function(*(arg.convert("fpext", "double") for arg in args)).convert("fptrunc", "float")


def _sine(x: Value, turns: float) -> Value:
    """sin(x + turns * pi)"""

    def reduced(x: Value) -> Value:
        n = (x * (1 / math.pi) + turns).intrinsic("rint")
        back = turns - n
        r = back.intrinsic("fma", 1.2246467991473532e-16, back.intrinsic("fma", math.pi, x))
        return (n * 0.5).intrinsic("floor").eq(n * 0.5).select(r, -r).max(-2).min(2)

    r = _in_double(reduced, x)
    terms = range(_FORMATS[x.element].sine_terms + 1)
    return r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])


def _remainder(a: Value, b: Value) -> Value:
    rest = (-(a / b).intrinsic("floor")).intrinsic("fma", b, a)
    # The quotient may have been rounded up to a whole number.
    return (rest * b < 0).select(rest + b, rest)


def _maximum(a: Value, b: Value) -> Value:
    return b.ne(b).select(b, a.max(b))


def _truth(compare: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: compare(a, b).select(a.like(1), 0)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "spread": lambda x: x,
    "cast": lambda x: x.convert(*(("fpext", "double") if x.element == "float" else ("fptrunc", "float"))),
    "abs": lambda x: x.intrinsic("fabs"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "trunc": lambda x: x.intrinsic("trunc"),
    "round": lambda x: x.intrinsic("rint"),
    "atan": lambda x: x.intrinsic("atan"),
    "remainder": lambda a, b: _in_double(_remainder, a, b),
    "maximum": _maximum,
    "minimum": lambda a, b: b.ne(b).select(b, a.min(b)),
    "lt": _truth(operator.lt),
    "le": _truth(operator.le),
    "eq": _truth(lambda a, b: a.eq(b)),
    "ne": _truth(lambda a, b: a.ne(b)),
    "where": lambda truth, a, b: truth.ne(0).select(a, b),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "erf": _erf,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.5),
}
