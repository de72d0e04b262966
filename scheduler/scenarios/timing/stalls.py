"""Steps that take far longer than the typical one, as when an optimizer refreshes its state.

A stall of the model's comes back in every process, and at even intervals. One of the machine's
does neither, and the kernel often accounts for it as waiting.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean, median

from benchfleet.scheduler.child.protocol import Block

# A slow step that comes once in this many is to be seen.
LONGEST_PERIOD = 200
_TIMES_THE_TYPICAL = 2
_MATTERS = 0.03


def own_samples(blocks: Iterable[Block]) -> list[float]:
    """Takes the time for which a block waited for a core off its slowest steps."""
    blocks = [*blocks]
    typical, found = median(x for block in blocks for x in block.samples_ms), []
    for block in blocks:
        excess_ms = sum(max(0, x - typical) for x in block.samples_ms)
        waited_ms = (block.contention or 0) * sum(block.samples_ms)
        kept = max(0, 1 - waited_ms / excess_ms) if excess_ms else 1
        found += [min(x, typical + (x - typical) * kept) for x in block.samples_ms]
    return found


def has_stalls(samples: Sequence[float]) -> bool:
    """Says whether slow steps add enough to the mean to be worth a longer look."""
    typical = median(samples)
    stalled_ms = sum(x - typical for x in samples if x > _TIMES_THE_TYPICAL * typical)
    return stalled_ms > _MATTERS * sum(samples)


def mean_of(samples: Sequence[float]) -> float:
    """If the longest steps come at even intervals, it averages over whole periods of them."""
    least = max(_TIMES_THE_TYPICAL * median(samples), max(samples) / 2)
    places = [place for place, x in enumerate(samples) if x > least]
    periods = {later - earlier for earlier, later in pairwise(places)}
    if len(periods) == 1 and max(places[0], len(samples) - 1 - places[-1]) < min(periods):
        return fmean(samples[: len(samples) - len(samples) % min(periods)])
    return fmean(samples)
