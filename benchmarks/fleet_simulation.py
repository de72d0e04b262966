"""A simulation: the real planner and dispatcher, with made-up workers on a made-up clock.

100,000 cases on 1,024 workers. Each model's true cost is off its estimate by 30% (one standard
deviation), and 1% of the workers are lost for good, each at a random moment.

It runs twice. The second time, a tenth of the cases want 2 to 8 devices, on nodes of 8.

    python -m benchmarks.fleet_simulation
"""

import heapq
import random
import tempfile
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

from benchfleet.scheduler.driver.dispatcher import Dispatcher, Policy, Result
from benchfleet.scheduler.plan.costs import estimate_costs
from benchfleet.scheduler.plan.partitioning import balanced
from benchfleet.scheduler.plan.planner import Planner
from benchfleet.scheduler.plan.request import Request
from benchfleet.schemas.case import Case
from benchfleet.schemas.plan import Partition, Plan
from benchfleet.schemas.suite import Grid

MODELS, WORKERS, ERROR, LOST = 12_500, 1_024, 0.3, 0.01
NODE_SIZE, WIDE = 8, 0.1
EIGHT_SETTINGS = Grid(
    mode=["inference", "training"], kind=["performance", "accuracy"], backend=["eager", "inductor"]
)


def make_plan(rng: random.Random) -> Plan:
    with tempfile.TemporaryDirectory() as zoo:
        for number in range(MODELS):
            Path(zoo, f"m{number}").mkdir()
            cost_s = rng.lognormvariate(4, 0.7)
            Path(zoo, f"m{number}/metadata.yaml").write_text(f"cost_s: {cost_s:.1f}")
        started = time.perf_counter()
        planner = Planner(Request(zoos=(zoo,), grid=EIGHT_SETTINGS), print)
        read = time.perf_counter()
        plan = planner.plan(WORKERS)
        print(f"plan {plan.fingerprint}: {len(plan.cases):,} cases", end="; ")
        print(f"reading {read - started:.1f} s, splitting {time.perf_counter() - read:.1f} s")
    return plan


def with_wide_cases(plan: Plan, rng: random.Random) -> Plan:
    """Half of the timed ones also have a size 1, which they must wait for."""
    cases = list(plan.cases)
    for index in rng.sample(range(len(cases)), round(WIDE * len(cases))):
        model, setting = cases[index].model, replace(cases[index].setting, parallel="ddp")
        cases[index] = Case(model=model, setting=replace(setting, world_size=rng.randint(2, 8)))
        if setting.kind == "performance" and rng.random() < 0.5:
            cases.append(Case(model=model, setting=replace(setting, world_size=1)))
    costs = estimate_costs(cases, plan.models, ())
    partitions = [
        Partition(partition_id=k, models=tuple(names), estimated_s=sum(map(costs.get, names)))
        for k, names in enumerate(balanced(costs, WORKERS))
    ]
    return Plan(models=plan.models, cases=cases, partitions=partitions, model_costs_s=costs)


def simulate(plan: Plan, cost_s: dict[str, float], losses: dict[str, float]) -> float:
    """When the last case ends."""
    dispatcher, now, numbers = Dispatcher(plan, plan.cases, Policy()), 0.0, count()
    for number in range(WORKERS):
        dispatcher.join(f"w{number}", f"node{number // NODE_SIZE}")
    # For each busy worker, the number of its attempt and all the workers of that.
    busy: dict[str, tuple[int, list[str]]] = {}
    events = [(moment, worker, -1) for worker, moment in losses.items()]
    heapq.heapify(events)
    while dispatcher.open_cases:
        for lead, task in dispatcher.assign():
            assert busy.keys().isdisjoint(task.workers) and len(task.workers) == task.devices
            busy |= dict.fromkeys(task.workers, (attempt := next(numbers), task.workers))
            heapq.heappush(events, (now + cost_s[task.case.model], lead, attempt))
        now, worker, attempt = heapq.heappop(events)
        is_lost = attempt < 0
        if worker in busy and (is_lost or busy[worker][0] == attempt):
            workers = busy[worker][1]
            result = Result.INFRASTRUCTURE_FAULT if is_lost else Result.DONE
            dispatcher.finish(workers[0], result, workers.index(worker))
            for one in workers:
                dispatcher.heard_from(one)
                del busy[one]
        if is_lost:
            dispatcher.leave(worker)
    return now


def report(plan: Plan, rng: random.Random) -> None:
    cost_s = {
        name: model.metadata.cost_s * rng.lognormvariate(0, ERROR)
        for name, model in plan.models.items()
    }
    work_s = sum(cost_s[case.model] * plan.devices_for(case) for case in plan.cases)
    lost = rng.sample(range(WORKERS), round(LOST * WORKERS))
    losses = {f"w{number}": rng.uniform(0, work_s / WORKERS) for number in lost}
    # Every worker is busy, to the end or until it is lost, and no work is done twice.
    ideal_s = (work_s - sum(losses.values())) / (WORKERS - len(lost))

    started = time.perf_counter()
    finish_s = simulate(plan, cost_s, losses)
    each_us = (time.perf_counter() - started) / len(plan.cases) * 1e6
    print(f"ends after {finish_s:.0f} s, {finish_s / ideal_s:.3f} of the ideal {ideal_s:.0f} s")
    print(f"{len(plan.cases) / finish_s:.0f} cases a second; deciding took {each_us:.0f} us a case")


def main() -> None:
    rng = random.Random(0)
    report(plan := make_plan(rng), rng)
    print(f"with {WIDE:.0%} of the cases on 2 to 8 devices:")
    report(with_wide_cases(plan, rng), rng)


if __name__ == "__main__":
    main()
