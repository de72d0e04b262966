"""Decides from both arms' profiles which parts of a step account for its change.

docs/method/causes.md gives the reasoning. As for a verdict, a pair of processes is one observation.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

from benchfleet.scheduler.child.protocol import Part
from benchfleet.scheduler.scenarios.timing.student import t_beyond
from benchfleet.schemas.changes import describe_sources, match_by_sources
from benchfleet.schemas.evidence import Cause, CauseKind, Pass

# After how many pairs the parts are tested.
LOOKS = (6, 12)
# Of naming any part that did not change.
_CHANCE_OF_A_FALSE_CAUSE = 0.05
_SMALLEST_SHARE = 0.05
# A second look is not worth its time once this much is explained.
_ENOUGH = 0.7

Profile = Mapping[Part, float]
# Some of the baseline's parts, and those of the candidate that do the same work.
Sides = tuple[set[Part], set[Part]]


@dataclass(frozen=True)
class ProfiledPair:
    """`ratio` comes from turns without the profiler. `rounds` has both arms' profiles."""

    ratio: float
    rounds: list[tuple[Profile, Profile]]
    # The baseline's profiled step over its plain one. The profiler's own time is not a part's.
    inflation: float = 1


@dataclass(frozen=True)
class _Group:
    """It holds the parts that do the same work in either arm."""

    parts: frozenset[Part]
    cause: CauseKind
    where: str
    detail: str | None = None


class Attribution:
    """`graph_break` is where one arm has a break that the other lacks, and why."""

    def __init__(self, graph_break: Cause | None = None) -> None:
        self.pairs: list[ProfiledPair] = []
        self._graph_break = graph_break

    def decided(self, ratio: float) -> bool:
        if len(self.pairs) not in LOOKS:
            return False
        left = self.causes(ratio, baseline_ms=1)[-1].share or 0
        return len(self.pairs) == LOOKS[-1] or left <= 1 - _ENOUGH

    def causes(self, ratio: float, baseline_ms: float) -> list[Cause]:
        """The largest comes first, and the unexplained rest last. `ratio` is the verdict's."""
        seen = fmean(pair.ratio for pair in self.pairs) - 1
        # Few pairs may see none of a small change, and shares of that would mean nothing.
        whole = seen if seen / (ratio - 1) > 0.5 else ratio - 1
        singles = self._groups()
        families = _families(singles)
        tail = _CHANCE_OF_A_FALSE_CAUSE / (2 * len(LOOKS) * (len(singles) + len(families)))
        found = {
            group: cause
            for group in (*singles, *families)
            if (cause := self._test(group, whole, baseline_ms, tail))
        }
        for family in filter(found.__contains__, families):
            members = [one for one in singles if one.parts <= family.parts]
            named = [one for one in members if one in found]
            shares = [abs(found[one].share or 0) for one in named]
            # A few members that account for most of it say more than the family does.
            most = sum(shares) if 2 * len(named) <= len(members) else max(shares)
            for group in [family] if most > abs(found[family].share or 0) / 2 else named:
                del found[group]
        ranked = sorted(found.values(), key=lambda cause: -(cause.share or 0))
        left = 1 - sum(cause.share or 0 for cause in ranked)
        tests = len(singles) + len(families)
        detail = f"the step moved {seen:+.1%} in {len(self.pairs)} pairs; {tests} parts were tested"
        return [*ranked, Cause("unknown", "unexplained", share=left, detail=detail)]

    def _groups(self) -> list[_Group]:
        rounds = [one for pair in self.pairs for one in pair.rounds]
        old, new = ({part for one in rounds for part in one[arm]} for arm in (0, 1))
        matched = [({*before}, {*after}) for before, after in match_by_sources(old, new)]
        matched = _with_replacements_joined(matched)
        if self._graph_break is None:
            return [_group(before, after) for before, after in matched]
        # A break costs more guards and Python, and has the graph around it fused anew.
        kept = [(a, b) for a, b in matched if a == b and _cause_of(a) != "overhead"]
        moved = frozenset(old | new).difference(*(parts for parts, _ in kept))
        of_break = _Group(moved, "graph_break", self._graph_break.where, self._graph_break.detail)
        return [of_break, *(_group(before, after) for before, after in kept)]

    def _test(self, group: _Group, whole: float, baseline_ms: float, tail: float) -> Cause | None:
        if len(self.pairs) < 2:
            return None
        levels, changes = zip(*(_measure(pair, group.parts) for pair in self.pairs), strict=True)
        change, count = fmean(changes), len(changes)
        if abs(share := change / whole) < _SMALLEST_SHARE:
            return None
        margin = t_beyond(tail, count - 1) * stdev(changes) / math.sqrt(count) / abs(whole)
        if margin >= abs(share):
            return None
        before, after = fmean(levels) * baseline_ms, max(0, fmean(levels) + change) * baseline_ms
        bounds = share - margin, share + margin
        modules = sorted({module for part in group.parts for module, _ in part.sources})
        return Cause(group.cause, group.where, before, after, share, *bounds, group.detail, modules)


def _measure(pair: ProfiledPair, parts: Iterable[Part]) -> tuple[float, float]:
    """Both figures are shares of the baseline's step, so that the machine's speed cancels."""
    levels, changes = [], []
    for old, new in pair.rounds:
        step = sum(old.values()) / pair.inflation
        before, after = (sum(arm.get(part, 0) for part in parts) / step for arm in (old, new))
        levels.append(before)
        changes.append(after - before)
    return median(levels), median(changes)


def _with_replacements_joined(matched: list[Sides]) -> list[Sides]:
    """Work that only the baseline has is set against work that only the candidate has there.

    Apart, the one would read as several times the whole change, and the other as far below zero.
    """
    kept: list[Sides] = []
    by_place: dict[tuple[Pass, str], list[Sides]] = defaultdict(list)
    for before, after in matched:
        parts = before | after
        if (before and after) or _cause_of(parts) == "overhead":
            kept.append((before, after))
        else:
            modules = (module for part in parts for module, _ in part.sources if module)
            by_place[min(parts).step_pass, min(modules, key=len, default="")].append(
                (before, after)
            )
    # A fused pattern loses its module, and so may stand for whatever else has no counterpart.
    for step_pass, _ in [place for place in by_place if not place[1]]:
        unplaced = by_place[step_pass, ""]
        for place in [one for one in by_place if one[0] == step_pass and one[1]]:
            if not all(_together(by_place[place])) and all(_together(unplaced + by_place[place])):
                unplaced += by_place.pop(place)
    for members in by_place.values():
        kept += [_together(members)] if all(_together(members)) else members
    return kept


def _together(members: list[Sides]) -> Sides:
    lost, gained = ({part for one in members for part in one[arm]} for arm in (0, 1))
    return lost, gained


def _operators_of(parts: Iterable[Part]) -> set[str]:
    return {operator for part in parts for _, operator in part.sources}


def _cause_of(parts: Iterable[Part]) -> CauseKind:
    kinds = {part.kind for part in parts}
    if kinds <= {"python", "guards"}:
        return "overhead"
    return "kernel" if "kernel" in kinds else "operator"


def _group(before: set[Part], after: set[Part]) -> _Group:
    parts, detail = frozenset(before | after), None
    if not (before and after):
        detail = f"only in the {'baseline' if before else 'candidate'}"
    elif _operators_of(before).isdisjoint(_operators_of(after)):
        gained, lost = (", ".join(sorted(_operators_of(one))) for one in (after, before))
        detail = f"{gained} in place of {lost}"
    elif len(before) != len(after):
        detail = f"fused differently: {len(before)} call(s) became {len(after)}"
    sources = {source for part in parts for source in part.sources}
    return _Group(parts, _cause_of(parts), describe_sources(sources, min(parts).step_pass), detail)


def _families(groups: Sequence[_Group]) -> list[_Group]:
    """Joins the same operators across modules, since a change to them all may be small in each."""
    alike: dict[object, list[_Group]] = defaultdict(list)
    for group in groups:
        operators = frozenset(operator for part in group.parts for _, operator in part.sources)
        alike[group.cause, min(group.parts).step_pass, operators].append(group)
    families = []
    for members in (members for members in alike.values() if len(members) > 1):
        parts = frozenset(part for member in members for part in member.parts)
        whole = _group({*parts}, {*parts})
        families.append(_Group(parts, whole.cause, whole.where, f"in {len(members)} places"))
    return families
