"""How far a figure may move and still pass."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from benchfleet.scheduler.scenarios.timing.student import t_beyond
from benchfleet.schemas.status import Verdict

MODEL_THRESHOLD = 0.07
OPERATOR_THRESHOLD = 0.5
# Upstream's CI lets a speedup fall this far short of its target.
TARGET_THRESHOLD = 0.01
# A compile's count of calls moves by far less than this from run to run.
CALLS_THRESHOLD = 0.01
NARROWEST = 0.02
FEWEST_RUNS = 3
DEFAULT_BASIS = "the default band"

_TAIL = 0.005
_OUTLIER_STEPS = 8


class Band(NamedTuple):
    """It bounds a ratio that is above 1 when the change is for the better."""

    low: float
    high: float
    basis: str

    def verdict(self, s: float) -> Verdict:
        # Rounded, so that a change of units cannot push a figure that is on a bound across it.
        s = round(s, 12)
        return "regressed" if s < self.low else "pass" if s < self.high else "improved"


def fixed(threshold: float, basis: str) -> Band:
    return Band(round(1 - threshold, 12), round(1 + threshold, 12), basis)


def from_noise(values: Sequence[float], averaged: int) -> Band:
    """Returns where the next run should fall, around an expected figure that is `averaged` runs'
    median.

    It is measured on the steps between neighbouring runs, which a lasting shift barely touches.
    """
    steps = [abs(math.log(a / b)) for a, b in pairwise(values)]
    if len(steps) > FEWEST_RUNS and max(steps) > _OUTLIER_STEPS * NARROWEST / 4:
        limit = _OUTLIER_STEPS * max(median(steps), NARROWEST / 4)
        steps = [step for step in steps if step <= limit]
    spread = math.hypot(*steps) / math.sqrt(2 * len(steps))
    half_width = t_beyond(_TAIL, len(steps)) * spread * math.sqrt(1 + 1 / averaged)
    high = max(math.exp(min(half_width, 100)), 1 + NARROWEST)
    return Band(1 / high, high, f"the noise of {len(values)} runs")
