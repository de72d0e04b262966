"""How the work of two sides is matched and named, since kernels' names and fusions move."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol, TypeVar

from benchfleet.schemas.evidence import Cause, CauseKind, Pass, Source

_MOST_NAMED = 3


class Work(Protocol):
    @property
    def step_pass(self) -> Pass: ...

    @property
    def sources(self) -> Sequence[Source]: ...


W = TypeVar("W", bound=Work)


def match_by_sources(old: Iterable[W], new: Iterable[W]) -> list[tuple[list[W], list[W]]]:
    """What has the same sources on both sides is a match. The rest is joined by any it shares."""
    exact: dict[frozenset[tuple[Pass, Source]], tuple[list[W], list[W]]] = {}
    for side, works in enumerate((old, new)):
        for work in works:
            key = frozenset((work.step_pass, source) for source in work.sources)
            exact.setdefault(key, ([], []))[side].append(work)
    joined: dict[frozenset[tuple[Pass, Source]], tuple[list[W], list[W]]] = {}
    for key, (before, after) in exact.items():
        if not (before and after):
            for other in [other for other in joined if not other.isdisjoint(key)]:
                earlier = joined.pop(other)
                key, before, after = key | other, earlier[0] + before, earlier[1] + after
            joined[key] = before, after
    return [*(sides for sides in exact.values() if all(sides)), *joined.values()]


def describe_sources(sources: Collection[Source], step_pass: Pass) -> str:
    """The text reads like `blocks.3.mlp: aten.addmm, aten.gelu (backward)`."""
    modules = sorted({module for module, _ in sources} - {""})
    # Those inside another add nothing to it.
    outer = [one for one in modules if not any(one.startswith(f"{m}.") for m in modules)]
    more = f" and {len(outer) - _MOST_NAMED} more" if len(outer) > _MOST_NAMED else ""
    place = ", ".join(outer[:_MOST_NAMED]) + more
    operators = ", ".join(sorted({operator for _, operator in sources}))
    suffix = "" if step_pass == "forward" else f" ({step_pass})"
    return f"{place}: {operators}{suffix}" if place else operators + suffix


def changed_reasons(
    cause: CauseKind, old: Sequence[str] | None, new: Sequence[str] | None
) -> list[Cause]:
    """Returns the graph breaks or recompiles that only one side has. Each is `file:line: why`."""
    if old is None or new is None:
        return []
    found = []
    for these, others, sides in ((new, old, ("absent", "new")), (old, new, ("present", "gone"))):
        # An edit above a break moves its line, which does not make it new.
        moved = Counter(_without_line(one) for one in others if one not in these)
        for reason in (one for one in these if one not in others):
            moved[_without_line(reason)] -= 1
            if moved[_without_line(reason)] < 0:
                where, why = _place_and_words(reason)
                found.append(Cause(cause, where, *sides, detail=why))
    return found


def _without_line(reason: str) -> tuple[str, str]:
    where, why = _place_and_words(reason)
    return where.rpartition(":")[0].rpartition("/")[2], why


def _place_and_words(reason: str) -> tuple[str, str]:
    placed = re.match(r"([^:]+:\d+): (.*)", reason, re.DOTALL)
    return (placed[1], placed[2]) if placed else (reason.partition(" Explanation:")[0], reason)
