"""How sure a timing is. The unit is the round, since steps within a block share their noise."""

import math
import random
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, quantiles, stdev

from benchfleet.scheduler.scenarios.timing.student import t_beyond

CONFIDENCE = 0.95
_FEWEST_ROUNDS = 3
_RESAMPLES = 400
_TREND_PARTS = 5
_TOUCHING = 0.02


def median_half_width(values: Sequence[float]) -> float | None:
    """Returns half the interval on the log of their median.

    A bootstrap gives the standard error, and Student's t widens it when rounds are few.
    """
    rounds = len(values)
    if rounds < _FEWEST_ROUNDS:
        return None
    logs, seeded = [*map(math.log, values)], random.Random(0)
    error = stdev(median(seeded.choices(logs, k=rounds)) for _ in range(_RESAMPLES))
    return t_beyond((1 - CONFIDENCE) / 2, rounds - 1) * error


def around(estimate: float, half_width: float | None) -> tuple[float | None, float | None]:
    if half_width is None:
        return None, None
    return estimate * math.exp(-half_width), estimate * math.exp(half_width)


def halves_overlap(values: Sequence[float]) -> bool:
    """Says whether the quartile ranges of the earlier and the later values do."""
    middle = len(values) // 2
    if middle < 2:
        return False
    (low, _, high), (later_low, _, later_high) = map(quantiles, (values[:middle], values[middle:]))
    return max(low, later_low) <= min(high, later_high) * (1 + _TOUCHING)


def trends(values: Sequence[float], size: float) -> bool:
    """Says whether the values move one way throughout, and by more than that share."""
    if len(values) < _TREND_PARTS:
        return False
    ends = [math.ceil(part * len(values) / _TREND_PARTS) for part in range(_TREND_PARTS + 1)]
    levels = [median(values[start:end]) for start, end in pairwise(ends)]
    changes = [math.log(later / earlier) for earlier, later in pairwise(levels)]
    return (min(changes) > 0 or max(changes) < 0) and abs(sum(changes)) > math.log1p(size)
