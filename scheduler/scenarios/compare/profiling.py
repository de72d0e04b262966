"""The pairs that `--explain` adds: both arms take turns again, with and without the profiler."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from statistics import fmean, median
from typing import TypeVar

from benchfleet.scheduler.scenarios.compare.attribution import Profile, ProfiledPair
from benchfleet.scheduler.scenarios.compare.pair import ArmProcess
from benchfleet.scheduler.scenarios.compare.turns import level_of
from benchfleet.scheduler.scenarios.timing.turns import RoundTaken, alternate

T = TypeVar("T")

_MOST_ROUNDS = 40
_FEWEST_ROUNDS = 5


def profile_pair(arms: Sequence[ArmProcess], together: bool, period: int = 0) -> ProfiledPair:
    """Given a `period`, it accounts for the mean step, in one turn of that many steps."""
    level = fmean if period else level_of
    samples: tuple[list[list[float]], ...] = [], []
    profiles: tuple[list[Profile], ...] = [], []
    order = random.sample(arms, 2)
    for present in [order] if together else [[arm] for arm in order]:
        with ExitStack() as started:
            for arm in present:
                arm.scenario.own_processes = len(present)
                started.enter_context(arm.started())
            steps = period or min(arm.steps for arm in present)
            plain = alternate({a.side: partial(a.time_steps, steps) for a in present}, shuffle=True)
            watched = alternate(
                {a.side: partial(a.attribute, steps, bool(period)) for a in present}, shuffle=True
            )
            rounds, budget_s = 1 if period else _MOST_ROUNDS, arms[0].budget_s
            plain_rounds: Iterable[RoundTaken[int, list[float]]] = plain
            if arms[0].attempt.device.type != "cpu":
                # A card's profiler can stay attached once it has run, and slow all later steps.
                budget_s /= 2
                plain_rounds = [*_within(plain, rounds, budget_s)]
            for seen, timed in zip(_within(watched, rounds, budget_s), plain_rounds, strict=False):
                for side in seen.results:
                    samples[side].append(timed.results[side])
                    profiles[side].append(seen.results[side])
    if together or period:
        ratio = median(level(new) / level(old) for old, new in zip(*samples, strict=True))
    else:
        ratio = median(arms[1].samples_ms) / median(arms[0].samples_ms)
    of_baseline = zip(profiles[0], samples[0], strict=True)
    inflation = median(sum(profile.values()) / level(plain) for profile, plain in of_baseline)
    return ProfiledPair(ratio, [*zip(profiles[0], profiles[1], strict=False)], inflation)


def _within(
    rounds: Iterator[RoundTaken[int, T]], most: int, budget_s: float
) -> Iterator[RoundTaken[int, T]]:
    for taken in islice(rounds, most):
        yield taken
        if taken.number >= _FEWEST_ROUNDS and taken.spent_s > budget_s:
            return
