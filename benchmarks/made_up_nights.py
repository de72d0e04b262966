"""A simulation of nightly runs, judged by the gate's own rule for a baseline of several runs.

python -m benchmarks.made_up_nights
"""

import math
import random
from collections.abc import Callable

from benchfleet.scheduler.analysis.gate.levels import Course, Fleet

MODELS = 100
# Each model's log time, night by night. The first model has 1% of noise.
Nights = Callable[[random.Random, int], list[list[float]]]


def plain_noise(chance: random.Random, nights: int) -> list[list[float]]:
    noises = [0.01, *(chance.uniform(0.01, 0.05) for _ in range(MODELS - 1))]
    return [[chance.gauss(0, noise) for _ in range(nights)] for noise in noises]


def like_real_nights(chance: random.Random, nights: int) -> list[list[float]]:
    """The usual step is 0.2% to 4%, and one in seven is over five times that.

    On one night in ten, a third of the models are 5% to 15% slower together.
    """
    steps = [0.01, *(0.002 * 20 ** chance.random() for _ in range(MODELS - 1))]
    together = [chance.uniform(0.05, 0.15) * (chance.random() < 0.1) for _ in range(nights)]

    def figure(step: float, shared: float) -> float:
        # A spike makes two large steps: one up, and one back.
        spike = step * chance.uniform(5, 12) * (chance.random() < 1 / 14)
        return chance.gauss(0, step) + spike + shared * (chance.random() < 1 / 3)

    return [[figure(step, shared) for shared in together] for step in steps]


def sides(logs: list[list[float]]) -> list[int]:
    """Returns 1 for each model that regressed on the last night, and -1 if it improved."""
    courses = [Course(one, range(len(one)), 0) for one in logs]
    fleet = Fleet(dict.fromkeys(courses, math.log(1.07)), len(courses), each_alone=False)
    return [fleet.standing(course).side for course in courses]


def red_share(nights: Nights, earlier: int, trials: int) -> float:
    chance = random.Random(0)
    return sum(any(sides(nights(chance, earlier + 1))) for _ in range(trials)) / trials


def caught_share(nights: Nights, earlier: int, trials: int, size: float, after: int) -> float:
    chance, caught = random.Random(1), 0
    for _ in range(trials):
        logs = nights(chance, earlier + after)
        logs[0][earlier:] = [one + math.log1p(size) for one in logs[0][earlier:]]
        caught += sides(logs)[0] == 1
    return caught / trials


def main() -> None:
    for nights in (plain_noise, like_real_nights):
        for earlier in (10, 30):
            found = [caught_share(nights, earlier, 100, 0.1, after) for after in (1, 2, 3)]
            print(
                f"{nights.__name__}, {earlier} earlier nights:",
                f"{red_share(nights, earlier, 300):.1%} are red; a step of 10% is caught",
                f"by nights 1 to 3 in {', '.join(f'{one:.0%}' for one in found)},",
                f"and one of 50% at once in {caught_share(nights, earlier, 100, 0.5, 1):.0%}",
            )


if __name__ == "__main__":
    main()
