"""Splits models among partitions."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence

_MAX_EXCHANGES = 2_000

_Item = tuple[int, str]


def contiguous(names: Sequence[str], total: int) -> list[list[str]]:
    """As upstream, it cuts the sorted list evenly, with the whole remainder in the last."""
    ordered, size = sorted(names), len(names) // total
    return [ordered[k * size : (k + 1) * size if k < total - 1 else None] for k in range(total)]


def balanced(costs_s: Mapping[str, float], total: int) -> list[list[str]]:
    """The longest goes into the lightest partition, and then exchanges shorten the heaviest.

    Each partition lists its longest model first. Whole milliseconds, with names to break ties, make
    the result the same everywhere.
    """
    items = [(max(1, round(cost * 1000)), name) for name, cost in costs_s.items()]
    partitions: list[list[_Item]] = [[] for _ in range(total)]
    lightest = [(0, k) for k in range(total)]
    for item in sorted(items, key=_longest_first):
        load, k = lightest[0]
        insort(partitions[k], item)
        heapq.heapreplace(lightest, (load + item[0], k))

    loads = [sum(cost for cost, _ in partition) for partition in partitions]
    for _ in range(_MAX_EXCHANGES):
        if not _shorten_heaviest(partitions, loads):
            break
    return [[name for _, name in sorted(part, key=_longest_first)] for part in partitions]


def _longest_first(item: _Item) -> tuple[int, str]:
    return -item[0], item[1]


def _shorten_heaviest(partitions: list[list[_Item]], loads: list[int]) -> bool:
    *lighter, heaviest = sorted(range(len(loads)), key=loads.__getitem__)
    for other in lighter:
        gap = loads[heaviest] - loads[other]
        if exchange := _best_exchange(partitions[heaviest], partitions[other], gap):
            for item, source, target in zip(
                exchange, (heaviest, other), (other, heaviest), strict=True
            ):
                if item:
                    partitions[source].remove(item)
                    insort(partitions[target], item)
                    loads[source] -= item[0]
                    loads[target] += item[0]
            return True
    return False


def _best_exchange(
    heavy: list[_Item], light: list[_Item], gap: int
) -> tuple[_Item, _Item | None] | None:
    """Returns the item to give, and the one (if any) to take back, that best closes the gap."""
    best, remaining_gap = None, gap
    for given in heavy:
        ideal = bisect_left(light, (given[0] - gap // 2, ""))
        for taken in (None, *light[max(0, ideal - 1) : ideal + 1]):
            new_gap = abs(gap - 2 * (given[0] - (taken[0] if taken else 0)))
            if new_gap < remaining_gap:
                best, remaining_gap = (given, taken), new_gap
    return best
