"""Times both sides in turn, until the speedup is known well enough."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import median

from benchfleet.scheduler.child.protocol import SIDES, Block, Side
from benchfleet.scheduler.scenarios.timing.intervals import (
    halves_overlap,
    median_half_width,
    trends,
)
from benchfleet.scheduler.scenarios.timing.turns import RoundTaken, alternate
from benchfleet.scheduler.scenarios.timing.warm_up import TimeBlock, steps_per_block
from benchfleet.schemas.doubts import Doubt
from benchfleet.schemas.setting import Method

MIN_ROUNDS = 10
MAX_ROUNDS = 1000
# An interval needs this many, however slow the step.
MIN_ROUNDS_OVER_BUDGET = 3
# With no budget given, a case gets the time that MIN_ROUNDS take, within these bounds.
SHORTEST_BUDGET_S = 4
LONGEST_BUDGET_S = 60
# A block in which the case waited for a core for more than this share of the time is disturbed.
MOST_CONTENTION = 0.08
# An interval that ends this many times wider than its target is in doubt.
FAR_WIDER = 5
_DRIFT = 0.25
_SLIGHT_DRIFT = 0.05

Round = dict[Side, Block]


@dataclass
class Timing:
    """`rounds` leaves out those that were disturbed."""

    rounds: list[Round]
    stop_reason: str = ""

    def samples(self, side: Side) -> list[float]:
        return [sample for one in self.rounds for sample in one[side].samples_ms]

    def medians(self, side: Side) -> list[float]:
        return [median(one[side].samples_ms) for one in self.rounds]

    @property
    def speedups(self) -> list[float]:
        """They are taken round by round, so that a change in the machine's speed cancels."""
        rounds = zip(self.medians("eager"), self.medians("backend"), strict=True)
        return [eager / backend for eager, backend in rounds]

    @property
    def half_width(self) -> float | None:
        return median_half_width(self.speedups)

    @property
    def drifts(self) -> bool:
        return self._trends(_DRIFT)

    @property
    def is_level(self) -> bool:
        """Many timed rounds can show a level time where a few noisy blocks of warm-up could not."""
        return halves_overlap(self.speedups) and not self._trends(_SLIGHT_DRIFT)

    def doubts(self, method: Method) -> list[Doubt]:
        doubts = []
        # A median stands as long as most of its rounds do.
        if 2 * (disturbed := sum(map(_is_disturbed, self.rounds))) >= len(self.rounds):
            doubts.append(
                Doubt(
                    "busy_machine",
                    f"the machine was busy: the case waited for a core in {disturbed} of "
                    f"{len(self.rounds)} rounds",
                )
            )
        width, target = self.half_width, method.target_interval
        if not method.repeat and width is not None and width > FAR_WIDER * target:
            doubts.append(
                Doubt(
                    "wide_interval",
                    f"the interval is wide: ±{width:.0%}, where the target is ±{target:.1%}",
                )
            )
        return doubts

    def _trends(self, size: float) -> bool:
        return any(trends(self.medians(side), size) for side in SIDES)


def contention_of(blocks: Iterable[Block]) -> float | None:
    known = [(sum(one.samples_ms), one.contention) for one in blocks if one.contention is not None]
    total_ms = sum(ms for ms, _ in known)
    return sum(ms * share for ms, share in known) / total_ms if total_ms else None


def doubt_of_contention(share: float | None) -> list[Doubt]:
    """This is for blocks that cannot be taken again, such as a job's epochs."""
    if share is None or share <= MOST_CONTENTION:
        return []
    waited = f"the case waited for a core over {MOST_CONTENTION:.0%} of the time"
    return [Doubt("busy_machine", f"the machine was busy: {waited}")]


def time_in_turns(
    time_block: TimeBlock,
    step_ms: float,
    method: Method,
    clock: Callable[[], float] = time.monotonic,
) -> Timing:
    """`step_ms` is the slower side's. A disturbed round is taken again, within the budget."""
    steps = steps_per_block(step_ms)

    def rounds_of(size: int) -> Iterator[RoundTaken[Side, Block]]:
        sides = {side: partial(time_block, side, size) for side in SIDES}
        return alternate(sides, shuffle=not method.upstream, clock=clock)

    if method.repeat:
        deadline = clock() + (method.time_budget_s or SHORTEST_BUDGET_S)
        steps = min(steps, max(1, method.repeat // MIN_ROUNDS))
        whole, rest = divmod(method.repeat, steps)
        tries = (
            (one.results for one in rounds_of(size))
            for size in [steps] * whole + [rest] * (rest > 0)
        )
        kept = [
            next(r for r in one if not _is_disturbed(r) or clock() >= deadline) for one in tries
        ]
        return Timing(kept, "repeat")

    every: list[Round] = []
    clean, next_look = Timing([], "round_limit"), MIN_ROUNDS
    for taken, number, spent_s in islice(rounds_of(steps), MAX_ROUNDS):
        every.append(taken)
        clean.rounds += [] if _is_disturbed(every[-1]) else every[-1:]
        if len(clean.rounds) >= next_look:
            # Looking seldom is cheaper, and leaves less chance of stopping on a lucky interval.
            next_look = math.ceil(next_look * 1.5)
            if (width := clean.half_width) is not None and width <= method.target_interval:
                clean.stop_reason = "converged"
                break
        if number >= MIN_ROUNDS_OVER_BUDGET and _is_spent(method, number, spent_s):
            clean.stop_reason = "time_budget"
            break
    enough = max(MIN_ROUNDS_OVER_BUDGET, min(MIN_ROUNDS, len(every) / 2))
    return clean if len(clean.rounds) >= enough else Timing(every, clean.stop_reason)


def _is_disturbed(one: Round) -> bool:
    return any((block.contention or 0) > MOST_CONTENTION for block in one.values())


def _is_spent(method: Method, rounds: int, elapsed_s: float) -> bool:
    default_s = SHORTEST_BUDGET_S if rounds >= MIN_ROUNDS else LONGEST_BUDGET_S
    return elapsed_s >= (method.time_budget_s or default_s)
