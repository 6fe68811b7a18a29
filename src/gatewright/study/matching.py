"""Finds the width at which a cell has a given number of parameters."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import torch

_WIDEST = 2**15
_LARGEST_GAP = 64  # between two widths that a cell accepts


def trained_parameters(network: torch.nn.Module) -> int:
    """Shared weights count once, and frozen ones not at all."""
    return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)


def matching_width(count: Callable[[int], int], wanted: int, start: int) -> int:
    """The width whose count is nearest to `wanted`, or `start` if the cell accepts none.

    `count` raises for a width that the cell refuses. Else it grows with the width.
    """

    @cache
    def size(width: int) -> int | None:
        try:
            return count(width)
        except (ValueError, AssertionError):
            return None

    def accepted(width: int, direction: int) -> int | None:
        widths = range(width, max(0, width + direction * _LARGEST_GAP), direction)
        return next((width for width in widths if size(width) is not None), None)

    def enough(width: int) -> bool:
        found = accepted(width, 1)
        return found is None or (size(found) or 0) >= wanted

    if size(start) == wanted:
        return start
    high = start
    while high < _WIDEST and not enough(high):
        high = min(_WIDEST, high + high // 2 + 1)
    first = 1 + bisect_left(range(1, high), True, key=enough)
    candidates = (start, accepted(first, 1), accepted(first - 1, -1))
    gaps = {
        width: abs(found - wanted) for width in candidates if width and (found := size(width)) is not None
    }
    return min(gaps, key=gaps.__getitem__, default=start)
