"""Intervals for the difference between two variants that were trained with the same seeds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Interval:
    """A mean with its bounds."""

    mean: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def paired_interval(
    values: Sequence[float], baseline: Sequence[float], level: float, comparisons: int
) -> Interval:
    """Student's interval for the mean difference, from two seeds or more.

    Bonferroni's correction shares `level` among the comparisons, so that all their intervals hold at once.
    """
    differences = [value - other for value, other in zip(values, baseline, strict=True)]
    mean, count = statistics.fmean(differences), len(differences)
    reach = _quantile(level / comparisons / 2, count - 1) * statistics.stdev(differences) / math.sqrt(count)
    return Interval(mean, mean - reach, mean + reach)


@cache
def _quantile(tail: float, freedom: int) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, tail))
