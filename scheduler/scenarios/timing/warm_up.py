"""Runs one side until its step time has stopped changing."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from benchfleet.scheduler.child.protocol import Block, Side

TimeBlock = Callable[[Side, int], Block]

# Short enough that both sides of a round meet the same noise.
BLOCK_MS = 10
MAX_BLOCK_STEPS = 50
DEFAULT_BUDGET_S = 0.5
WINDOW_BLOCKS = 4
# The first may be slow for reasons of its own, such as tuning or recording a graph.
MIN_BLOCKS = 2
MAX_BLOCKS = 40
FLAT = 0.01
NOISY_BUT_FLAT = 0.05


@dataclass(frozen=True)
class Warmup:
    steps: int
    step_ms: float
    settled: bool


def steps_per_block(step_ms: float, most: int = MAX_BLOCK_STEPS, block_ms: float = BLOCK_MS) -> int:
    return max(1, min(most, round(block_ms / max(step_ms, 1e-6))))


def warm_up(
    time_block: TimeBlock,
    side: Side,
    budget_s: float = DEFAULT_BUDGET_S,
    clock: Callable[[], float] = time.monotonic,
) -> Warmup:
    """Runs blocks until the latest few take as long as the few before them."""
    deadline = math.inf
    levels: list[float] = []
    steps, total, step_ms = 1, 0, math.inf
    for _ in range(MAX_BLOCKS):
        block = time_block(side, steps)
        total += steps
        if block.recompiled or block.recordings:
            # What came before says nothing of the new code, and a recording is no replay.
            levels.clear()
            continue
        if not levels:
            deadline = clock() + budget_s
        levels.append(step_ms := median(block.samples_ms))
        steps = steps_per_block(step_ms)
        if _is_level(levels, WINDOW_BLOCKS):
            return Warmup(total, step_ms, settled=True)
        # Another block would end past the deadline.
        if len(levels) >= MIN_BLOCKS and clock() + steps * step_ms / 1000 > deadline:
            window = min(WINDOW_BLOCKS, max(1, (len(levels) - 1) // 2))
            return Warmup(total, step_ms, _is_level(levels, window))
    return Warmup(total, step_ms, settled=False)


def _is_level(levels: list[float], window: int) -> bool:
    if len(levels) < 2 * window:
        return False
    earlier, later = levels[-2 * window : -window], levels[-window:]
    shift = abs(median(later) / median(earlier) - 1)
    # Noise mixes the two windows, and a trend keeps them apart. One block each cannot tell.
    mixed = window == 1 or (min(later) <= max(earlier) and min(earlier) <= max(later))
    return shift <= (NOISY_BUT_FLAT if mixed else FLAT)
