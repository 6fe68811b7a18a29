"""The limits on text, and the check behind every numeric setting of text, decoding and metrics."""

from numbers import Integral, Real

from gatewright.errors import InputError

MAX_LINE_CHARACTERS = 1 << 26


def check_range(name: str, value: object, low: float, high: float, *, optional: bool = False) -> None:
    """Refuse a value outside [low, high]. Whole bounds ask for a whole number."""
    if value is None and optional:
        return
    whole = isinstance(low, int)
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):  # type: ignore[operator]
        wanted = "a whole number" if whole else "a number"
        raise InputError(f"{name} is {value!r}: give {wanted} from {low:,} to {high:,}")
