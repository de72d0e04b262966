"""Where a series moved to a new level and stayed there."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LASTING_RUNS = 3
FEWEST_RUNS = 2 * LASTING_RUNS
SMALLEST_SHIFT = 0.03
_SPIKE_SIGMAS = 3
# The price of one more level, in variances, times the log of the series' length.
_PENALTY = 5
_LEAST_NOISE = 0.002


@dataclass(frozen=True)
class Shift:
    """`index` is the first point at the new level. Levels are medians."""

    index: int
    before: float
    after: float


def find_shifts(values: Floats, smallest: float = SMALLEST_SHIFT) -> list[Shift]:
    """`values` are positive. Noise is taken to be proportional to the level."""
    if len(values) < FEWEST_RUNS:
        return []
    logs = np.log(values)
    noise = _noise(logs)
    calm = _without_spikes(logs, noise)
    bounds = _best_partition(calm - calm.mean(), _PENALTY * noise**2 * math.log(len(logs)))
    while True:
        levels = [float(np.median(logs[start:end])) for start, end in pairwise(bounds)]
        sizes = np.abs(np.diff(levels))
        if not len(sizes) or sizes.min() >= math.log1p(smallest):
            break
        del bounds[int(sizes.argmin()) + 1]
    shifts: list[Shift] = []
    for k, (before, after) in enumerate(pairwise(levels), 1):
        earliest = shifts[-1].index + 1 if shifts else 1
        index = _crossing(logs, range(earliest, bounds[k + 1]), bounds[k], before, after)
        shifts.append(Shift(index, math.exp(before), math.exp(after)))
    return shifts


def _crossing(logs: Floats, within: range, near: int, before: float, after: float) -> int:
    """Returns the nearest run that is itself past halfway to the new level, where the last was not.

    The best place for a level to begin may be beside a spike, where the figure moved the other way.
    """
    is_past = (logs - (before + after) / 2) * (after - before) > 0
    crossings = (index for index in within if is_past[index] and not is_past[index - 1])
    return min(crossings, key=lambda index: abs(index - near), default=near)


def _noise(logs: Floats) -> float:
    """Noise is measured on the steps between neighbours, leaving out the few large ones."""
    steps = np.abs(np.diff(logs))
    ordinary = steps[steps <= 6 * max(float(np.median(steps)), _LEAST_NOISE)]
    # A short series tells its noise poorly, so it is given the benefit of the doubt.
    doubt = 1 + 4 / len(ordinary)
    return max(math.sqrt(float(np.mean(ordinary**2)) / 2) * doubt, _LEAST_NOISE)


def _without_spikes(logs: Floats, noise: float) -> Floats:
    """A running median of five follows a step exactly, but not a blip of one run or two."""
    windows = sliding_window_view(logs, 2 * LASTING_RUNS - 1)
    medians = np.pad(np.median(windows, axis=1), LASTING_RUNS - 1, mode="edge")
    return np.where(np.abs(logs - medians) > _SPIKE_SIGMAS * noise, medians, logs)


def _best_partition(logs: Floats, penalty: float) -> list[int]:
    """Returns the bounds of the flat stretches with the least squared error plus penalties.

    This is optimal partitioning (Jackson et al., 2005). ruptures has it too, but does not install
    on every Python that we support.
    """
    count = len(logs)
    sums = np.concatenate([[0], np.cumsum(logs)])
    lengths = np.arange(count, 0, -1)
    # The sum of squares is the same for every partition, so it is left out of the cost.
    costs, starts = np.full(count + 1, np.inf), np.zeros(count + 1, dtype=int)
    costs[0] = 0
    for end in range(LASTING_RUNS, count + 1):
        options = end - LASTING_RUNS + 1
        totals = costs[:options] - (sums[end] - sums[:options]) ** 2 / lengths[-end:][:options]
        starts[end] = totals.argmin()
        costs[end] = totals[starts[end]] + penalty
    bounds = [count]
    while bounds[0]:
        bounds.insert(0, int(starts[bounds[0]]))
    return bounds
