"""Student's t. SciPy has it, but is too large to carry to a host with no network."""

import math
from bisect import bisect
from functools import cache

_STEPS = 1 << 52


@cache
def t_beyond(tail: float, freedom: int) -> float:
    """Returns the value that is exceeded with the chance `tail`."""
    unit = math.pi / 2 / _STEPS
    step = bisect(range(_STEPS), 1 - 2 * tail, key=lambda step: _within(step * unit, freedom))
    return math.sqrt(freedom) * math.tan(step * unit)


def _within(angle: float, freedom: int) -> float:
    """The chance that |t| < sqrt(freedom) * tan(angle) is a finite sum for whole degrees."""
    odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, math.sin(angle) * cosine**odd
    for k in range(odd + 2, freedom + 1, 2):
        total, term = total + term, term * cosine**2 * (k - 1) / k
    return (angle + total) * 2 / math.pi if odd else total
