"""Two processes take short turns, so that whatever slows the machine slows both alike.

It knows a process only as a function that times some steps, and time only as a clock.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import fmean, median

from benchfleet.scheduler.scenarios.timing.rounds import MIN_ROUNDS_OVER_BUDGET
from benchfleet.scheduler.scenarios.timing.turns import alternate

TimeSteps = Callable[[int], list[float]]

MIN_ROUNDS = 20
MAX_ROUNDS = 1000
# About how much two processes differ, which no number of turns can average away.
_PROCESS_SCATTER = 0.005
# A case gets only so many pairs, so one is worth this much even if it was quick to start.
_LEAST_SETUP_S = 2.0


@dataclass(frozen=True)
class Turns:
    """It holds each side's step time, turn by turn."""

    baseline: list[float]
    candidate: list[float]
    baseline_leads: bool

    @property
    def log_ratios(self) -> list[float]:
        """Each turn is set against the one before it and the one after, so that a drift cancels."""
        old, new = self.baseline, self.candidate
        neighbours = [*zip(old, new, strict=True)]
        # In only a few rounds, such as a job's epochs, the first may be unlike the second.
        if len(old) >= MIN_ROUNDS:
            old, new = (old[1:], new) if self.baseline_leads else (old, new[1:])
            neighbours += zip(old, new, strict=False)
        return [math.log(after / before) for before, after in neighbours]

    @property
    def ratio(self) -> float:
        """The mean of the middle half ignores spikes as a median does, and is steadier."""
        ordered = sorted(self.log_ratios)
        cut = (len(ordered) + 1) // 4
        return math.exp(fmean(ordered[cut : len(ordered) - cut]))

    @property
    def error(self) -> float:
        """The ratio's standard error is estimated from the median absolute deviation."""
        centre = median(values := self.log_ratios)
        return 1.48 * median(abs(one - centre) for one in values) / math.sqrt(len(self.baseline))


def level_of(samples: list[float]) -> float:
    """It is the lower quartile, since a turn begins on the other's caches and noise adds time."""
    return sorted(samples)[(len(samples) - 1) // 4]


def take_turns(
    sides: Sequence[TimeSteps],
    steps: int,
    budget_s: float,
    setup_s: float,
    rounds: int | None = None,
    clock: Callable[[], float] = time.monotonic,
    at_least: tuple[int, float] = (0, 0),
) -> Turns:
    """Unless `rounds` fixes it, it stops on the scatter of the ratios, never on their size.

    `setup_s` is what it took to start the two processes. `at_least` is a number of steps that each
    side is to take in any case, and the most seconds to spend on reaching it.
    """
    turns = Turns([], [], random.choice((True, False)))
    takers = {
        side: partial(sides[side], steps) for side in ((0, 1) if turns.baseline_leads else (1, 0))
    }
    for samples, done, spent_s in islice(alternate(takers, False, clock), rounds or MAX_ROUNDS):
        turns.baseline.append(level_of(samples[0]))
        turns.candidate.append(level_of(samples[1]))
        if rounds or (done * steps < at_least[0] and spent_s < at_least[1]):
            continue
        if done >= MIN_ROUNDS_OVER_BUDGET and spent_s >= budget_s:
            break
        if done >= MIN_ROUNDS and done % 10 == 0 and _new_pair_tells_more(turns, spent_s, setup_s):
            break
    return turns


def _new_pair_tells_more(turns: Turns, spent_s: float, setup_s: float) -> bool:
    """Says whether a second on a new pair shrinks the error more than one on further turns."""
    return turns.error**2 * max(setup_s, _LEAST_SETUP_S) <= _PROCESS_SCATTER**2 * spent_s
