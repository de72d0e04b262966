"""A worker: owns one GPU or one set of cores, and runs cases on it one at a time."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from model_zoo.discovery import folder_in
from scheduler.process.endings import CaseEnded, InfrastructureFault
from scheduler.worker import locks, machine, zoo_transfer
from scheduler.worker.attempt import Attempt
from scheduler.worker.case_run import CaseRun
from scheduler.worker.environment import visible_gpu
from scheduler.worker.messages import Brief, Introduction, Job, Outcome, Seat, Update
from scheduler.worker.outbox import Outbox
from scheduler.worker.parents import Parents
from scheduler.worker.preflight import Preflight
from schemas.device import Device

_STOP_TIMEOUT_S = 10


class Worker:
    def __init__(self) -> None:
        self._outbox = Outbox()
        self._held = ExitStack()
        self._busy = threading.Lock()
        self._parents: Parents | None = None

    def start(self, seat: Seat, brief: Brief) -> Introduction:
        """Pays the once-per-machine costs. Raises UserError if this seat cannot do the work."""
        self._seat, self._brief = seat, brief
        self._cores = self._claim_cores()
        gpu = [f"gpu {visible_gpu()}"] if seat.gpu else []
        self._resources = locks.core_resources(self._cores) + gpu
        base = dict(os.environ) if brief.environment is None else brief.environment
        self._parents = parents = Parents(brief, seat, self._cores, base)
        self._zoos = {
            name: zoo
            if isinstance(zoo, Path)
            else zoo_transfer.unpack(zoo, parents.scratch.new_folder("zoo-"))
            for name, zoo in brief.zoos.items()
        }
        self._preflight = Preflight(brief, seat, parents, self._outbox.notice)
        with self._turn():
            self._preflight.run(self._folder_of)
        return Introduction(self._preflight.main_device["name"], self._place())

    def run(self, job: Job) -> Outcome:
        assert self._parents is not None
        setting = job.case.setting
        facts = self._preflight.devices[setting.device]
        device = Device.aliased(facts["type"], facts["name"], self._brief.device_aliases)
        monitor = self._preflight.monitor if device.type == "cuda" else None
        with self._turn():
            attempt = Attempt(job.case.case_id, self._brief, self._outbox)
            attempt.columns |= self._place() | machine.state(self._cores[0])
            attempt.columns |= {
                "started_at": datetime.now(UTC),
                "backend": setting.backend,
                "device": device.type,
                "device_name": device.name,
                "device_uuid": facts["uuid"],
                "machine_noise": facts["noise"],
                "toolchain_s": self._preflight.toolchain_s(setting),
            }
            folder, threads = self._folder_of(job), self._seat.threads
            try:
                attempt.columns["model_source"] = _source_of(folder, job)
                CaseRun(
                    job, folder, device, threads, self._brief, self._parents, attempt, monitor
                ).run()
            except CaseEnded as ended:
                return attempt.outcome(ended.status, str(ended))
            except (InfrastructureFault, OSError) as fault:
                return attempt.outcome("crashed", str(fault), infrastructure=True)
            return attempt.outcome("ok")

    def next_update(self) -> Update:
        return self._outbox.take()

    def stop(self) -> None:
        """Returns once every process and folder is gone, even if a case was running."""
        if self._parents:
            self._parents.abandon()
            if self._busy.acquire(timeout=_STOP_TIMEOUT_S):
                self._parents.close()
        self._held.close()

    def _claim_cores(self) -> list[int]:
        for cores in self._seat.core_sets:
            if claim := locks.try_claim(locks.core_resources(cores)):
                self._held.enter_context(claim)
                return cores
        return self._seat.core_sets[0]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        def say_so(resource: str) -> None:
            self._outbox.notice(
                f"waiting for {resource} on {self._seat.node}: another worker or job is timing "
                "on it, so they take turns"
            )

        with locks.turn(self._resources, say_so), self._busy:
            yield

    def _folder_of(self, job: Job) -> Path:
        zoo = job.model.zoo
        return folder_in(zoo and str(self._zoos[zoo]), job.model.name)

    def _place(self) -> dict[str, Any]:
        assert self._parents is not None
        return {
            "node": self._seat.node,
            "cores": self._cores,
            "threads": self._seat.threads,
            "isolation": "fork" if self._parents.fork else "spawn",
            "device": self._preflight.main_device["type"],
        }


def _source_of(folder: Path, job: Job) -> str:
    try:
        return zoo_transfer.source_digest(folder, job.model.metadata)
    except OSError as error:
        raise CaseEnded("failed", f"the model's folder cannot be read: {error}") from error
