"""The models of one pytest run, and workers without Ray to load them in case processes."""

import os
import socket
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from benchfleet.model_zoo.skips import Skips
from benchfleet.scheduler.plan.planner import Planner, cases_of
from benchfleet.scheduler.plan.request import Request
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault
from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.messages import Assignment, Placement, WorkerConfig
from benchfleet.scheduler.worker.process.case_process import CaseProcess
from benchfleet.scheduler.worker.process.parents import lone_process
from benchfleet.scheduler.worker.worker import Worker
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.masking import hidden
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import BACKENDS_OF_INDUCTOR, Method, Setting, variants_in
from benchfleet.schemas.suite import Asked, Grid


class Session:
    def __init__(self, options: Namespace, only_devices: list[str]) -> None:
        if options.total_partitions < 1 or (options.partition_id or 0) < 0:
            raise UserError("--total-partitions is 1 or more, and --partition-id 0 or more")
        request = Request(
            suite=options.suite or (None if options.zoo else "nightly"),
            zoos=tuple(options.zoo),
            checkout_skips=Skips(listed=False, as_pytest=True),
            grid=Grid(scale=options.scale),
            strategy=options.strategy,
            partition_id=options.partition_id,
        )
        self._plan = plan = Planner(request, warnings.warn).plan(options.total_partitions)
        self.models = sorted(
            name
            for name, model in plan.models.items()
            if options.partition_id in (None, plan.partition_of[name])
            and model.metadata.workload == "step"
        )
        self._options, self._workers = options, dict[tuple[str, bool], Worker]()
        self.devices = self._choose_devices(only_devices)
        self.versions: dict[str, Any] = {}

    def run(
        self, model: str, mode: str, device: str, backend: str, scenario: Callable[[Attempt], None]
    ) -> Row:
        """The model gets its first input set, if it has any."""
        found, asked = self._plan.models[model], self._asked(mode, device, backend)
        assignment = Assignment(cases_of(found, [asked])[0], found)
        row = self._worker(device, backend).run(assignment, scenario).row
        if row.torch_version:
            self.versions = {
                "pytorch_version": row.torch_version,
                "pytorch_git_version": row.torch_git_version,
            }
        return row

    def idle_process(self) -> AbstractContextManager[CaseProcess]:
        return lone_process(self._options.python)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def _choose_devices(self, only: list[str]) -> list[str]:
        if len(only) > 1:
            raise UserError(f"--{only[0]}_only and --{only[1]}_only exclude each other")
        if only == ["cpu"]:
            return only
        try:
            with self.idle_process() as process:
                found = [str(card.type) for card in process.commands.accelerators()]
        except (CaseEnded, InfrastructureFault) as error:
            raise UserError(str(error)) from error
        if only and only[0] not in found:
            raise UserError(f"--{only[0]}_only was asked for, but torch sees no such device")
        return only or ["cpu", *found]

    def _asked(self, mode: str, device: str, backend: str) -> Asked:
        scale, env = self._plan.cases[0].setting.scale, hidden(variants_in(os.environ))
        return {"mode": mode, "device": device, "backend": backend, "scale": scale, "env": env}

    def _worker(self, device: str, backend: str) -> Worker:
        """Inductor has a worker of its own, so that other tests need not wait for its toolchain."""
        key = device, backend in BACKENDS_OF_INDUCTOR
        if key not in self._workers:
            zoos = {model.zoo for model in self._plan.models.values() if model.zoo}
            config = WorkerConfig(
                # Training, so that the warm parent has imported what optimizers need.
                settings=[Setting(**self._asked("training", device, backend))],
                method=Method(python=self._options.python),
                zoos={zoo: Path(zoo).resolve() for zoo in zoos},
            )
            cores = machine.topology()[0]
            cpus = [cpu for core in cores for cpu in core]
            worker = self._workers[key] = Worker()
            try:
                worker.start(
                    Placement(socket.gethostname(), [cpus], len(cores), device != "cpu"), config
                )
            except BaseException:
                self._workers.pop(key).stop()
                raise
        return self._workers[key]
