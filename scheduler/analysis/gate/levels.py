"""Where a figure has stood over earlier runs, and whether tonight's has left that level.

Figures here are logs, turned so that higher is worse. docs/gate.md gives the reasoning.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, product
from statistics import fmean, median, median_low

from benchfleet.scheduler.analysis.gate import bands
from benchfleet.scheduler.scenarios.timing.student import t_beyond

NOISE_RUNS = 40
LASTING_RUNS = 3
_LEVEL_RUNS = 10
# The chance that some unchanged case of a run leaves its band, and the most for any one case.
_FALSE_ALARM, _LOOSEST_TAIL = 0.015, 0.005
# A step that is this many times the usual one is a change or a spike, and not noise.
_OUTLIER_STEPS = 8
# With fewer degrees of freedom than this, a case borrows the rest from the other cases.
_ENOUGH_FREEDOM, _FEWEST_TO_BORROW = 7, 5
# Three runs in a row need be only this share of the band away.
_FOR_A_LASTING_MOVE = 0.55
_CLEAR_GAP = 5
_SPIKE_MARGIN, _GROUP_MARGIN = 1.25, 1.6
_FEWEST_IN_A_GROUP, _SHARE_IN_A_GROUP = 5, 0.1


@dataclass(eq=False)
class Course:
    """One figure of one case, oldest first and with tonight's last. `runs` is as long.

    Those before `start` came before it was last accepted, and only tell of its noise.
    """

    logs: list[float]
    runs: Sequence[Hashable]
    start: int

    @cached_property
    def scatter(self) -> tuple[float, int]:
        """Returns the variance of earlier runs about their own stretches, and its freedom."""
        logs = self.logs[-NOISE_RUNS - 1 : -1]
        if len(logs) < bands.FEWEST_RUNS:
            return 0, 0
        steps = [after - before for before, after in pairwise(logs)]
        limit = _OUTLIER_STEPS * max(median_low(map(abs, steps)), bands.NARROWEST / 4)
        if len(steps) <= bands.FEWEST_RUNS:
            limit = max(limit, 2 * bands.MODEL_THRESHOLD)
        cuts = [0, *(k for k, step in enumerate(steps, 1) if abs(step) > limit), len(logs)]
        cuts[-1:-1] = (cuts[-2] + k for k in _clear_split(logs[cuts[-2] :]))
        if not (freedom := len(logs) - len(cuts) + 1):
            return 0, 0
        variance = sum(_squares(logs[a:b]) for a, b in pairwise(cuts)) / freedom
        if freedom >= _ENOUGH_FREEDOM:
            # A creep spreads the figures widely, but not their steps.
            of_steps = _squares([step for step in steps if abs(step) <= limit]) / (freedom - 1)
            variance = min(variance, of_steps)
        return variance, freedom

    @cached_property
    def usual_step(self) -> float:
        """Unlike the variance, it does not grow with the spikes that a case happens to have had."""
        steps = (abs(after - before) for before, after in pairwise(self.logs[-NOISE_RUNS - 1 : -1]))
        return max(median(steps), bands.NARROWEST / 4)


@dataclass(frozen=True)
class Standing:
    """Tonight's figure is beyond `width` of `level` if `side` is 1 (worse) or -1 (better)."""

    level: float
    width: float
    is_from_noise: bool
    # The latest earlier run that stood at the level, and the first of the stretch away from it.
    reference: int
    since: int
    side: int = 0
    # Whether it left the usual band, but no further than figures here have gone and come back.
    may_be_a_spike: bool = False
    has_recovered: bool = False


@dataclass(frozen=True)
class _Replay:
    level: float
    width: float
    reference: int
    # How far each of the last runs is from the level, for as long as they are on one side of it.
    away: list[float]
    was_worse: bool


class Fleet:
    """All the courses of one figure. `judged` counts those of every figure.

    With `each_alone`, one case learns nothing from the others.
    """

    def __init__(self, courses: dict[Course, float], judged: int, each_alone: bool) -> None:
        """`courses` has each one's band for when its noise is not known."""
        self._courses, self._each_alone = courses, each_alone
        self._tail = _LOOSEST_TAIL if each_alone else min(_LOOSEST_TAIL, _FALSE_ALARM / 2 / judged)
        variances = [one.scatter[0] for one in courses if one.scatter[1]]
        can_lend = len(variances) >= _FEWEST_TO_BORROW and not each_alone
        # The noisier cases are the ones that a short history would understate.
        self._usual = sorted(variances)[len(variances) * 3 // 4] if can_lend else None
        self._replays = {course: self._replay(course) for course in courses}

    def standing(self, course: Course) -> Standing:
        replay, last = self._replays[course], len(course.logs) - 1
        from_noise, away = self._spread(course) is not None, [*map(abs, replay.away)]
        known = replay.level, replay.width, from_noise, replay.reference
        first, widths = last + 1 - len(away), [replay.width] * 2
        if away and from_noise and not self._each_alone:
            widths = self._widths(course, first, replay.width)
        for nights in range(1, len(away) + 1):
            stretches = (
                min(away[nights - k : nights]) >= widths[k - 1] for k in range(1, nights + 1)
            )
            if nights >= LASTING_RUNS or any(stretches):
                width, side = (
                    min(replay.width, *away[-LASTING_RUNS:]),
                    1 if replay.away[-1] > 0 else -1,
                )
                return Standing(replay.level, width, *known[2:], first + nights - 1, side)
        if away and away[-1] >= replay.width:
            return Standing(replay.level, max(widths[0], away[-1]), *known[2:], last, 0, True)
        return Standing(*known, last, has_recovered=replay.was_worse)

    def _spread(self, course: Course) -> float | None:
        """Returns how far one run may be from the true level."""
        variance, freedom = course.scatter
        if freedom and self._usual is not None and freedom < _ENOUGH_FREEDOM:
            lent = (_ENOUGH_FREEDOM - freedom) * max(self._usual, variance)
            variance, freedom = (freedom * variance + lent) / _ENOUGH_FREEDOM, _ENOUGH_FREEDOM
        return t_beyond(self._tail, freedom) * math.sqrt(variance) if freedom > 1 else None

    def _width(self, course: Course, spread: float | None, members: int) -> float:
        """The level is the median of `members` runs, and so has an error of its own."""
        if spread is None:
            return self._courses[course]
        return min(max(spread * math.sqrt(1 + 1.2 / members), math.log1p(bands.NARROWEST)), 100)

    def _replay(self, course: Course) -> _Replay:
        """The level is set by the first runs, and after that it only ever gets better."""
        logs, spread = course.logs, self._spread(course)

        share = (
            _FOR_A_LASTING_MOVE
            if course.scatter[1] >= _ENOUGH_FREEDOM and not self._each_alone
            else 1
        )
        members, level, reference = [logs[course.start]], logs[course.start], course.start
        away, was_worse, width = list[float](), False, self._width(course, spread, 1)
        for index in range(course.start + 1, len(logs)):
            distance, was_worse = logs[index] - level, bool(away) and away[-1] >= width
            if away and away[-1] * distance < 0:
                away = []
            # One that hovers at the band's edge has not come back.
            least = width * (0.5 if len(away) >= LASTING_RUNS else share)
            away = (
                [*away, distance]
                if abs(distance) >= min(width, max(least, bands.NARROWEST))
                else []
            )
            if index == len(logs) - 1:
                break
            recent = logs[max(course.start, index + 1 - _LEVEL_RUNS) : index + 1]
            if len(away) >= LASTING_RUNS and distance < 0:
                members, away = recent[-LASTING_RUNS:], []
            elif away:
                continue
            elif len(members) < _LEVEL_RUNS:
                members.append(logs[index])
            elif distance < 0 and median(recent) < level - width / 2:
                members = recent
            elif distance > width / 3:
                continue
            level, width, reference = (
                median(members),
                self._width(course, spread, len(members)),
                index,
            )
        return _Replay(level, width, reference, away, was_worse)

    def _widths(self, course: Course, first: int, width: float) -> list[float]:
        """Returns how far a figure must be to count after one night away, and after two."""
        one, two, together = self._spikes
        is_one_of_many = self._departures[course.runs[first]] >= self._fewest_in_a_group
        shared = max(width, together * is_one_of_many)
        return [max(shared, one * course.usual_step), max(width, two * course.usual_step)]

    @property
    def _fewest_in_a_group(self) -> float:
        return max(_FEWEST_IN_A_GROUP, _SHARE_IN_A_GROUP * len(self._courses))

    @cached_property
    def _departures(self) -> Counter[Hashable]:
        """Counts, for each run, the cases that left their level in it and are still away."""
        away = ((course, len(replay.away)) for course, replay in self._replays.items())
        return Counter(course.runs[-nights] for course, nights in away if nights)

    @cached_property
    def _spikes(self) -> tuple[float, float, float]:
        """Learns from the figures that left their bands and came back.

        Returns how many usual steps a spike of one night may reach, and one of two nights, and how
        far many cases may move together.
        """
        found: dict[tuple[int, Hashable], list[tuple[float, float]]] = defaultdict(list)
        for course, replay in self._replays.items():
            logs, runs = course.logs[-NOISE_RUNS - 1 : -1], course.runs[-NOISE_RUNS - 1 : -1]
            for nights, k in product((1, 2), range(1, len(logs) - 1)):
                if k + nights < len(logs) and abs(logs[k] - logs[k - 1]) >= replay.width / 2:
                    around = median(logs[max(0, k - 3) : k] + logs[k + nights : k + nights + 3])
                    height = min(abs(one - around) for one in logs[k : k + nights])
                    is_back = (
                        max(abs(logs[one] - around) for one in (k - 1, k + nights)) < height / 2
                    )
                    if is_back and height >= replay.width * _FOR_A_LASTING_MOVE * 1.5:
                        found[nights, runs[k]].append((height, height / course.usual_step))
        groups = {run for (_, run), some in found.items() if len(some) >= self._fewest_in_a_group}
        tallest: dict[int, list[float]] = {1: [], 2: []}
        together = 0.0
        for (nights, run), spikes in found.items():
            if run in groups:
                together = max(together, _GROUP_MARGIN * sorted(spikes)[len(spikes) // 2][0])
            else:
                tallest[nights].append(max(in_steps for _, in_steps in spikes))
        # One accident, however large, says nothing of what is usual.
        one, two = (_SPIKE_MARGIN * sorted([0, 0, *some])[-2] for some in tallest.values())
        return one, min(one, max(two, one * _FOR_A_LASTING_MOVE)), together


def _squares(values: Sequence[float]) -> float:
    centre = fmean(values)
    return sum((value - centre) ** 2 for value in values)


def _clear_split(logs: Sequence[float]) -> list[int]:
    """Finds a step that is too small to stand out alone, and would soon pass for noise."""
    count, sums = len(logs), [0.0, *accumulate(one - logs[0] for one in logs)]
    gaps = {
        k: sums[k] / k - (sums[-1] - sums[k]) / (count - k) for k in range(_ENOUGH_FREEDOM, count)
    }
    if not gaps:
        return []
    best = max(gaps, key=lambda k: gaps[k] ** 2 * k * (count - k))
    within = (_squares(logs[:best]) + _squares(logs[best:])) / (count - 2)
    return [best] if gaps[best] ** 2 > _CLEAR_GAP**2 * within else []
