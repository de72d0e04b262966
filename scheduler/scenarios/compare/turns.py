"""Two processes take short turns, so that whatever slows the machine slows both alike.

It knows a process only as a function that times some steps, and time only as a clock.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from benchfleet.scheduler.scenarios.timing.rounds import MIN_ROUNDS_OVER_BUDGET

TimeSteps = Callable[[int], list[float]]

MIN_ROUNDS = 20
MAX_ROUNDS = 60
# About the differences between processes, which no number of turns can average away.
TARGET_ERROR = 0.005
_UNCAPPED = 0.97


@dataclass(frozen=True)
class Turns:
    """Each side's samples, turn by turn."""

    baseline: list[list[float]]
    candidate: list[list[float]]

    @property
    def log_ratios(self) -> list[float]:
        rounds = zip(self.baseline, self.candidate, strict=True)
        return [math.log(level_of(new) / level_of(old)) for old, new in rounds]

    @property
    def ratio(self) -> float:
        return math.exp(median(self.log_ratios))


def level_of(samples: list[float]) -> float:
    """The lower quartile: a turn begins on the other's caches, and noise only ever adds time."""
    return sorted(samples)[(len(samples) - 1) // 4]


def mean_of(samples: list[float]) -> float:
    """It sees what slows only some steps. The very slowest are mostly the machine's doing."""
    cap = sorted(samples)[math.ceil(_UNCAPPED * (len(samples) - 1))]
    return fmean(min(sample, cap) for sample in samples)


def take_turns(
    sides: Sequence[TimeSteps],
    steps: int,
    budget_s: float,
    rounds: int | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Turns:
    """Unless `rounds` fixes it, it stops on the scatter of the ratios, never on their size."""
    turns, deadline = Turns([], []), clock() + budget_s
    order = list(zip(sides, (turns.baseline, turns.candidate), strict=True))
    for done in range(1, (rounds or MAX_ROUNDS) + 1):
        random.shuffle(order)
        for time_steps, samples in order:
            samples.append(time_steps(steps))
        if rounds:
            continue
        if done >= MIN_ROUNDS_OVER_BUDGET and clock() >= deadline:
            break
        if done >= MIN_ROUNDS and done % 10 == 0 and _error(turns.log_ratios) <= TARGET_ERROR:
            break
    return turns


def _error(values: list[float]) -> float:
    """The standard error of their median, from their median absolute deviation."""
    centre = median(values)
    return 1.86 * median(abs(value - centre) for value in values) / math.sqrt(len(values))
