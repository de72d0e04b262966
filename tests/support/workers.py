"""A real worker with real case processes, without Ray in between."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.scenarios.base import run_case
from benchfleet.scheduler.worker.host import locks, machine
from benchfleet.scheduler.worker.messages import Assignment, Placement, WorkerConfig
from benchfleet.scheduler.worker.worker import Worker
from benchfleet.schemas.case import Case
from benchfleet.schemas.setting import Method, Setting
from tests.support.zoos import Zoo

QUICK = {"repeat": 3, "time_budget_s": 0.5}


class Bench:
    def __init__(self, worker, config, zoo, others=None):
        """`others` are further workers, each with its link, for a case on several devices."""
        self.worker, self.config, self.zoo = worker, config, zoo
        self.others = others or {}
        self.outcome = None

    def run(self, name, method=None, config=None, built_in=False, **setting):
        """Measures a model of `self.zoo`, or a built-in one. `self.outcome` then has its log."""
        model = Catalogue([] if built_in else [str(self.zoo)], warn=print).read(name)
        return self.run_model(model, method, config, **setting)

    def run_model(
        self, model, method=None, config=None, time_share=None, scenario=run_case, **setting
    ):
        case = Case(model=model.name, setting=replace(self.config.settings[0], **setting))
        method = replace(self.config.method, **method or {})
        zoos = {model.zoo: Path(model.zoo)} if model.zoo else {}
        for worker in (self.worker, *self.others):
            worker.reconfigure(
                replace(self.config, method=method, **{"zoos": zoos} | (config or {}))
            )
        links = [*self.others.values()][: (case.setting.world_size or 1) - 1]
        # More cases will come, so it keeps its interpreters, but they need none of this one's time.
        assignment = Assignment(case, model, time_share, (*links,), cases_waiting=1e-6)
        self.outcome = self.worker.run(assignment, scenario)
        return self.outcome.row

    @property
    def scratch(self):
        found = []
        self.measure(scenario=lambda attempt: found.append(attempt.setup.parents.scratch.path))
        return found[0]

    def measure(self, forward="", init="", top="", bottom="", metadata=None, **options):
        """Writes a new model, as `Zoo.add` does, and measures it."""
        name = f"model_{len(list(self.zoo.path.iterdir()))}"
        self.zoo.add(name, forward, init, top, bottom, metadata)
        return self.run(name, **options)


@contextmanager
def started_worker(
    folder, backend="eager", method=None, environment=None, config=None, place=None, **setting
):
    zoo = Zoo(folder / "zoo")
    config = WorkerConfig(
        settings=[Setting(backend=backend, device="cpu", **setting)],
        method=Method(**QUICK | (method or {})),
        timeout_s=300,
        environment=dict(os.environ) | (environment or {}),
        zoos={str(zoo): zoo.path},
        **config or {},
    )
    worker = Worker()
    try:
        placement = Placement("here", [machine.usable_cpus()[:2]], threads=1, **place or {})
        # It may live for the whole session, and its claims would crowd other tests onto one core.
        with ExitStack() as claims:
            locks.claim_first(placement.core_sets, claims)
            worker.start(placement, config)
        yield Bench(worker, config, zoo)
    finally:
        worker.stop()


@contextmanager
def two_workers(folder, backend="eager"):
    """Each on a core of its own. Its cases are DDP's, in training, unless they say otherwise."""
    zoo = Zoo(folder / "zoo")
    config = WorkerConfig(
        settings=[Setting("training", device="cpu", backend=backend, parallel="ddp")],
        method=Method(repeat=3, time_budget_s=0.05),
        timeout_s=300,
        environment=dict(os.environ),
        link_key=os.urandom(32),
    )
    placements = [Placement("here", [[core]], threads=1) for core in machine.usable_cpus()[:2]]
    with ExitStack() as held, ThreadPoolExecutor() as pool:
        lead, other = workers = Worker(), Worker()
        for worker in workers:
            held.callback(worker.stop)
        # They live for the whole session, so they must be left no core to claim.
        with ExitStack() as claims:
            for placement in placements:
                locks.claim_first(placement.core_sets, claims)
            _, ready = pool.map(Worker.start, workers, placements, [config] * 2)
        yield Bench(lead, config, zoo, {other: ready.link})
