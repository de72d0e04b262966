"""Warms both sides up, then times them in turn until the speedup is known well enough.

It knows a case process only as a function that times a block, and time only as a clock.
"""

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median, quantiles
from typing import Literal

from scheduler.worker.intervals import median_half_width, trends
from schemas.suite import Method

Side = Literal["eager", "backend"]
SIDES: tuple[Side, ...] = ("eager", "backend")


@dataclass(frozen=True)
class Block:
    samples_ms: list[float]
    recompiled: str | None = None


TimeBlock = Callable[[Side, int], Block]

# Short enough that both sides of a round meet the same noise.
BLOCK_MS = 10
MAX_BLOCK_STEPS = 50
MIN_ROUNDS = 10
MIN_ROUNDS_OVER_BUDGET = 3
MAX_ROUNDS = 1000

WINDOW_BLOCKS = 4
MIN_WARMUP_BLOCKS = 2
MAX_WARMUP_BLOCKS = 40
FLAT = 0.01
NOISY_BUT_FLAT = 0.05


class Recompiled(Exception):
    pass


@dataclass(frozen=True)
class Warmup:
    steps: int
    step_ms: float
    settled: bool


@dataclass
class Timing:
    """A block for each side in each round."""

    blocks: dict[Side, list[list[float]]] = field(default_factory=lambda: {s: [] for s in SIDES})
    stop_reason: str = ""

    def samples(self, side: Side) -> list[float]:
        return [sample for block in self.blocks[side] for sample in block]

    def medians(self, side: Side) -> list[float]:
        return [median(block) for block in self.blocks[side]]

    @property
    def speedups(self) -> list[float]:
        """Round by round, so that a change in the machine's speed cancels."""
        rounds = zip(self.medians("eager"), self.medians("backend"), strict=True)
        return [eager / backend for eager, backend in rounds]

    @property
    def drifts(self) -> bool:
        return any(trends(self.medians(side)) for side in SIDES)

    @property
    def is_level(self) -> bool:
        """On a noisy machine this shows what the few blocks of a warm-up could not."""
        rounds = [self.medians(side) for side in SIDES]
        return len(rounds[0]) >= 2 * WINDOW_BLOCKS and all(map(_halves_overlap, rounds))


def _halves_overlap(levels: list[float]) -> bool:
    middle = len(levels) // 2
    (low, _, high), (later_low, _, later_high) = map(quantiles, (levels[:middle], levels[middle:]))
    return max(low, later_low) <= min(high, later_high) * (1 + FLAT)


def steps_per_block(step_ms: float) -> int:
    return max(1, min(MAX_BLOCK_STEPS, round(BLOCK_MS / max(step_ms, 1e-6))))


def warm_up(
    time_block: TimeBlock, side: Side, budget_s: float, clock: Callable[[], float] = time.monotonic
) -> Warmup:
    """Runs blocks until the latest few take as long as the few before them."""
    deadline = clock() + budget_s
    levels: list[float] = []
    steps, total, step_ms = 1, 0, math.inf
    for _ in range(MAX_WARMUP_BLOCKS):
        block = time_block(side, steps)
        total += steps
        if block.recompiled:
            # What came before says nothing of the new code, and compiling is not warming up.
            deadline += sum(block.samples_ms) / 1000
            levels.clear()
            continue
        levels.append(step_ms := median(block.samples_ms))
        steps = steps_per_block(step_ms)
        if _is_level(levels, WINDOW_BLOCKS):
            return Warmup(total, step_ms, settled=True)
        if clock() >= deadline and len(levels) >= MIN_WARMUP_BLOCKS:
            # A slow step gets judged on the few blocks that there was time for.
            window = min(WINDOW_BLOCKS, max(1, (len(levels) - 1) // 2))
            if (settled := _is_level(levels, window)) or len(levels) > MIN_WARMUP_BLOCKS:
                return Warmup(total, step_ms, settled)
    return Warmup(total, step_ms, settled=False)


def _is_level(levels: list[float], window: int) -> bool:
    if len(levels) < 2 * window:
        return False
    earlier, later = levels[-2 * window : -window], levels[-window:]
    shift = abs(median(later) / median(earlier) - 1)
    # Noise mixes the two windows, and a trend keeps them apart. One block each cannot tell.
    mixed = window == 1 or (min(later) <= max(earlier) and min(earlier) <= max(later))
    return shift <= (NOISY_BUT_FLAT if mixed else FLAT)


def time_in_turns(
    time_block: TimeBlock,
    step_ms: float,
    method: Method,
    clock: Callable[[], float] = time.monotonic,
) -> Timing:
    """`step_ms` is the slower side's. Raises Recompiled."""
    timing, deadline = Timing(), clock() + method.time_budget_s
    steps = steps_per_block(step_ms)
    if method.repeat:
        steps = min(steps, max(1, method.repeat // MIN_ROUNDS))
        whole, rest = divmod(method.repeat, steps)
        for size in [steps] * whole + [rest] * (rest > 0):
            _one_round(time_block, size, timing)
        timing.stop_reason = "repeat"
        return timing

    next_look = MIN_ROUNDS
    for rounds in range(1, MAX_ROUNDS + 1):
        _one_round(time_block, steps, timing)
        if rounds >= next_look:
            # Looking seldom is cheaper, and leaves less chance of stopping on a lucky interval.
            next_look = math.ceil(rounds * 1.5)
            half_width = median_half_width(timing.speedups)
            if half_width is not None and half_width <= method.target_interval:
                timing.stop_reason = "converged"
                return timing
        if rounds >= MIN_ROUNDS_OVER_BUDGET and clock() >= deadline:
            timing.stop_reason = "time_budget"
            return timing
    timing.stop_reason = "round_limit"
    return timing


def _one_round(time_block: TimeBlock, steps: int, timing: Timing) -> None:
    for side in random.sample(SIDES, len(SIDES)):
        block = time_block(side, steps)
        if block.recompiled:
            raise Recompiled(block.recompiled)
        timing.blocks[side].append(block.samples_ms)
