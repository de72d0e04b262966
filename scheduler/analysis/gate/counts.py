"""Whether the compiler captures as much of a model as it did."""

import operator
from collections.abc import Iterator

from benchfleet.scheduler.analysis.gate.outcome import Finding
from benchfleet.scheduler.analysis.gate.sides import Entry
from benchfleet.schemas.status import Verdict

_counts = operator.attrgetter("calls_captured", "unique_graphs", "fallbacks", "cudagraph_skips")


def judge_counts(actual: Entry, expected: Entry) -> Iterator[Finding]:
    def both(column: str) -> tuple[int, int]:
        old, new = getattr(expected, column), getattr(actual, column)
        return (0, 0) if old is None or new is None else (old, new)

    if finding := _by_graph_breaks(actual, expected):
        yield finding
    if _counts(actual) == _counts(expected):
        return
    worse = [c for c in ("fallbacks", "cudagraph_skips") if operator.lt(*both(c))]
    # Upstream compiles the loss and the optimizer too, so it captures more.
    if actual.harness == expected.harness:
        # Each recompile counts its calls and graphs again. A break that goes takes a graph along.
        old_recompiles, new_recompiles = both("recompiles")
        share = min(1, (1 + new_recompiles) / (1 + old_recompiles))
        columns = ["calls_captured", *["unique_graphs"] * operator.le(*both("graph_breaks"))]
        worse[:0] = [column for column in columns if both(column)[1] < both(column)[0] * share]
    for column in worse:
        yield _changed("regressed", column, *both(column))


def _by_graph_breaks(actual: Entry, expected: Entry) -> Finding | None:
    old, new = expected.graph_breaks, actual.graph_breaks
    if old is None or new is None:
        return None
    other_way = bool(actual.rough_graph_breaks) != bool(expected.rough_graph_breaks)
    ours = not (actual.harness or expected.harness)
    if other_way and ours and expected.unique_graphs and actual.unique_graphs:
        # Graphs were always counted alike, and each break makes one more.
        if expected.rough_graph_breaks:
            old = max(0, new + expected.unique_graphs - actual.unique_graphs)
        else:
            new = max(0, old + actual.unique_graphs - expected.unique_graphs)
    if old == new:
        return Finding("pass", None, "graph_breaks", old, new, compared=True)
    # Upstream's own step has breaks, which only its files of expected accuracy are held to.
    if new < old and actual.harness != expected.harness and actual.kind != "accuracy":
        return None
    return _changed("regressed" if new > old else "improved", "graph_breaks", old, new)


def _changed(verdict: Verdict, column: str, old: int, new: int) -> Finding:
    reason = f"{column.replace('_', ' ')} went from {old} to {new}"
    return Finding(verdict, reason, column, old, new, compared=True)
