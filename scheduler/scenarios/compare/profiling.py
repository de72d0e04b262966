"""The pairs that `--explain` adds: both arms take turns again, with and without the profiler."""

import random
import time
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median

from benchfleet.scheduler.scenarios.compare.attribution import Profile, ProfiledPair
from benchfleet.scheduler.scenarios.compare.pair import ArmProcess
from benchfleet.scheduler.scenarios.compare.turns import level_of

_MOST_ROUNDS = 40
_FEWEST_ROUNDS = 5


def profile_pair(arms: Sequence[ArmProcess], together: bool) -> ProfiledPair:
    """Raises ArmEnded."""
    samples: tuple[list[list[float]], ...] = [], []
    profiles: tuple[list[Profile], ...] = [], []
    order = random.sample(arms, 2)
    for present in [order] if together else [[arm] for arm in order]:
        with ExitStack() as started:
            for arm in present:
                arm.scenario.own_processes = len(present)
                started.enter_context(arm.started())
            steps, deadline = min(arm.steps for arm in present), time.monotonic() + arms[0].budget_s
            for done in range(_MOST_ROUNDS):
                if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                    break
                for arm in random.sample(present, len(present)):
                    samples[arm.side].append(arm.time_steps(steps))
                for arm in random.sample(present, len(present)):
                    profiles[arm.side].append(arm.attribute(steps))
    if together:
        ratio = median(level_of(new) / level_of(old) for old, new in zip(*samples, strict=True))
    else:
        ratio = median(arms[1].samples_ms) / median(arms[0].samples_ms)
    rounds = zip(profiles[0], samples[0], strict=True)
    inflation = median(sum(profile.values()) / level_of(plain) for profile, plain in rounds)
    return ProfiledPair(ratio, [*zip(profiles[0], profiles[1], strict=False)], inflation)
