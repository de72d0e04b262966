"""Decides from pairs' ratios whether a case changed, and when enough pairs have been run.

docs/method/compare.md gives the reasoning. The chances of error are shared out in advance among a
fixed list of looks, so looking after each batch of pairs does not add to them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from benchfleet.scheduler.scenarios.timing.student import t_beyond
from benchfleet.schemas.comparison import ComparisonRules
from benchfleet.schemas.status import Verdict

SCREENING_PAIRS = 3
# After how many fresh pairs a suspect is looked at.
CONFIRMING_PAIRS = (4, 6, 9, 13, 18, 25, 36, 50, 70)
MOST_PAIRS = SCREENING_PAIRS + CONFIRMING_PAIRS[-1]
# One more for a look that the budget forces.
_LOOKS = len(CONFIRMING_PAIRS) + 1

SMALLEST_CHANGE = 0.01
# With fewer pairs, the scatter is too roughly known to say that more would show nothing.
_PAIRS_TO_GIVE_UP = 18
_CHANCE_OF_GIVING_UP_WRONGLY = 0.1
# Of passing a case that is slower by the whole tolerance: half at screening, half afterwards.
_CHANCE_OF_A_MISS = 0.05
# Processes fall into clusters, so a few pairs can agree by luck far better than they should.
_LEAST_SCATTER = 0.0025
_USUAL_SCATTER = 0.01


@dataclass(frozen=True)
class Estimate:
    ratio: float
    low: float | None = None
    high: float | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    estimate: Estimate


def estimate(
    ratios: Sequence[float], tail: float = 0.025, pairs: int | None = None, least_scatter: float = 0
) -> Estimate:
    """This is Student's interval on the logs, with `tail` beyond each end. `pairs` projects it."""
    logs = [math.log(ratio) for ratio in ratios]
    if len(logs) < 2:
        return Estimate(ratios[0])
    centre, pairs = fmean(logs), pairs or len(logs)
    variance = sum((value - centre) ** 2 for value in logs) / (len(logs) - 1)
    half_width = (
        t_beyond(tail, pairs - 1) * max(math.sqrt(variance), least_scatter) / math.sqrt(pairs)
    )
    low, high = (math.exp(min(centre + sign * half_width, 700)) for sign in (-1, 1))
    return Estimate(math.exp(centre), low, high, 1 - 2 * tail)


@dataclass(frozen=True)
class _Alarm:
    """`tail` is one case's chance of error, at one look and in one direction."""

    tail: float
    cases: int

    @classmethod
    def under(cls, rules: ComparisonRules, cases: int) -> "_Alarm":
        return cls(rules.false_alarm / (len(rules.metrics) * _LOOKS * 2), cases)

    def change_shown(self, ratios: Sequence[float], pairs: int | None = None) -> Judgement | None:
        """That there is a change must hold for the whole plan; its size, for this case."""
        strict = estimate(ratios, self.tail / self.cases, pairs, _LEAST_SCATTER)
        size = estimate(ratios, self.tail, pairs, _LEAST_SCATTER)
        if strict.low and size.low and strict.low > 1 and size.low > 1 + SMALLEST_CHANGE:
            return Judgement("regressed", size)
        if strict.high and size.high and strict.high < 1 and size.high < 1 - SMALLEST_CHANGE:
            return Judgement("improved", size)
        return None


def judge(
    ratios: Sequence[float],
    rules: ComparisonRules,
    cases: int,
    last: bool = False,
    only_alarms: bool = False,
) -> Judgement | None:
    """None asks for another pair, which is never the answer if this is the `last`.

    A figure that `only_alarms` is too noisy to rule anything out: it passes unless it looks slow.
    """
    alarm = _Alarm.under(rules, cases)
    fresh = ratios[SCREENING_PAIRS:]
    last = last or len(ratios) >= MOST_PAIRS
    is_screening = len(ratios) >= SCREENING_PAIRS and len(fresh) < CONFIRMING_PAIRS[0]
    if not (last or is_screening or len(fresh) in CONFIRMING_PAIRS):
        return None

    if len(fresh) < CONFIRMING_PAIRS[0]:
        # Screening can clear a case, but never accuse it.
        judged, miss_tail = ratios[:SCREENING_PAIRS], _CHANCE_OF_A_MISS / 2
    else:
        judged, miss_tail = fresh, _CHANCE_OF_A_MISS / 2 / _LOOKS
        if change := alarm.change_shown(fresh):
            return change

    bounds = estimate(judged, miss_tail)
    # A stall of the machine's is in one pair, and one of the model's is in most.
    if only_alarms and median(judged) < 1 + rules.tolerance:
        return Judgement("pass", bounds)
    if bounds.high is not None and bounds.high < 1 + rules.tolerance:
        # A smaller change is worth going on for only if the most pairs may show it.
        smaller = max(SMALLEST_CHANGE, rules.tolerance / 3)
        looks_slower = bounds.ratio > 1 + smaller
        if is_screening:
            # Few pairs may understate it by much, so they must look better to end the case.
            share = len(ratios) / (2 * SCREENING_PAIRS)
            looks_slower = estimate(ratios).ratio > 1 + smaller * share
        promising = (
            looks_slower and (len(fresh) < _PAIRS_TO_GIVE_UP or _may_yet_show(judged, alarm))
        ) or alarm.change_shown(judged, CONFIRMING_PAIRS[-1])
        if last or not (promising or bounds.ratio < 1 - rules.tolerance):
            return Judgement("pass", bounds)
    return Judgement("inconclusive", bounds) if last else None


def pairs_to_settle(ratios: Sequence[float], rules: ComparisonRules, cases: int) -> int | None:
    """Returns the pairs needed if later ones are like these, or None if no number would do."""
    alarm = _Alarm.under(rules, cases)
    # One pair says nothing of the scatter, so a usual one is assumed.
    like = ratios if len(ratios) > 1 else [ratios[0] * (1 + s * _USUAL_SCATTER) for s in (-1, 1)]
    for fresh in CONFIRMING_PAIRS:
        high = estimate(like, _CHANCE_OF_A_MISS / 2 / _LOOKS, fresh).high or math.inf
        settles = high < 1 + rules.tolerance or alarm.change_shown(like, fresh)
        if settles and SCREENING_PAIRS + fresh > len(ratios):
            return SCREENING_PAIRS + fresh
    return None


def _may_yet_show(ratios: Sequence[float], alarm: _Alarm) -> bool:
    """Says whether more pairs could show a slowdown that those so far understate."""
    usual = estimate(ratios, _CHANCE_OF_GIVING_UP_WRONGLY)
    assert usual.high
    hoped = [ratio * usual.high / usual.ratio for ratio in ratios]
    change = alarm.change_shown(hoped, CONFIRMING_PAIRS[-1])
    return change is not None and change.verdict == "regressed"
