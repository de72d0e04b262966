"""A simulation: how much sooner does one card finish a real nightly with several lanes?

python -m benchmarks.lanes_simulation expected_ci_perf_inductor_torchbench.csv

Each model compiles for as long as it did in that file of upstream's, in a lane as on the whole
worker, and is stopped while another is timed. Timing takes what our own rules would give its step.
"""

import csv
import sys

from benchfleet.scheduler.driver.dispatcher import Dispatcher, Policy, Result
from benchfleet.scheduler.scenarios.timing import rounds, warm_up
from tests.support.stores import make_plan

LOAD_S = 3
# The passes for memory and labels, and that for energy.
UNTIMED_STEPS, ENERGY_S = 3, 1


def alone_s(step_s: float, speedup: float, converges: bool) -> float:
    round_s = max(step_s, warm_up.BLOCK_MS / 1000 / speedup) * (1 + speedup)
    least_s = rounds.MIN_ROUNDS * round_s
    timing_s = least_s if converges else max(least_s, rounds.SHORTEST_BUDGET_S)
    warming_s = min(2 * warm_up.WINDOW_BLOCKS * round_s, 2 * warm_up.DEFAULT_BUDGET_S + round_s)
    return warming_s + timing_s + UNTIMED_STEPS * step_s * speedup + ENERGY_S


def finish_s(models: dict[str, tuple[float, float]], lanes: int) -> float:
    """`models` has each one's seconds in its lane, and alone."""
    longest_first = sorted(models, key=lambda name: -sum(models[name]))
    plan = make_plan(longest_first, costs={name: sum(times) for name, times in models.items()})
    dispatcher, now = Dispatcher(plan, plan.cases, Policy()), 0.0
    for lane in range(lanes):
        dispatcher.join(str(lane), beside="0")
    left: dict[str, float] = {}
    while dispatcher.open_cases:
        left |= {lane: models[task.case.model][0] for lane, task in dispatcher.assign()}
        next_s = left.pop(lane := min(left, key=left.get))
        left = {other: seconds - next_s for other, seconds in left.items()}
        now += next_s + models[dispatcher.finish(lane, Result.DONE).task.case.model][1]
    return now


if __name__ == "__main__":
    with open(sys.argv[1], newline="") as file:  # noqa: PTH123
        lines = [line for line in csv.DictReader(file) if float(line["speedup"] or 0)]
    for converges, words in ((True, "sure after ten rounds"), (False, "using its whole budget")):
        models = {
            line["name"]: (
                LOAD_S + float(line["compilation_latency"]),
                alone_s(float(line["abs_latency"]) / 1000, float(line["speedup"]), converges),
            )
            for line in lines
        }
        one = finish_s(models, 1)
        sooner = ", ".join(f"{n} lanes {one / finish_s(models, n):.2f}x" for n in (2, 4, 8))
        print(f"{len(models)} models, each {words}: {one:.0f} s with one lane; {sooner} sooner")
