"""An executor starts workers, gives them cases, and passes on what they say."""

import math
import os
import queue
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import psutil

from benchfleet.scheduler.executors.placement import Demand, Node, Place
from benchfleet.scheduler.scenarios.base import run_case
from benchfleet.scheduler.worker.host.machine import pin
from benchfleet.scheduler.worker.messages import (
    Assignment,
    Outcome,
    Placement,
    Ready,
    Refused,
    Update,
    WorkerConfig,
)
from benchfleet.scheduler.worker.worker import Worker
from benchfleet.schemas.errors import UserError

Handle = TypeVar("Handle")

STOP_TIMEOUT_S = 20


@dataclass(frozen=True)
class Placed:
    """There was room for the worker, which is now starting."""


@dataclass(frozen=True)
class Lost:
    cause: str


Event = Placed | Ready | Refused | Update | Outcome | Lost


@dataclass(frozen=True)
class Expected:
    """What a cluster file says of its nodes, whether or not they have joined."""

    # Those that start without being asked for, the head among them.
    nodes: int
    # A file of plain addresses does not say, and so gives False.
    gpus: bool
    # With all that the autoscaler may add.
    most_nodes: float = math.inf


class Executor(ABC, Generic[Handle]):
    # The user's, if the workers are on this machine. On a cluster each node has its own.
    environment: dict[str, str] | None = None
    # How long to wait for nodes, unless the user says.
    default_wait_s = 0.0

    def __init__(self) -> None:
        self.handles: dict[str, Handle] = {}
        self._events: queue.SimpleQueue[tuple[str, Handle, Event]] = queue.SimpleQueue()

    @abstractmethod
    def new_nodes(self) -> list[Node]:
        """Returns the nodes that have joined since the last call."""

    @abstractmethod
    def start(self, worker: str, node: Node, placement: Placement, config: WorkerConfig) -> None:
        """Its events are Placed, and then Ready or Refused."""

    @abstractmethod
    def run(self, worker: str, assignment: Assignment) -> None:
        """An Outcome follows. Updates come throughout, and Lost may come at any time."""

    @abstractmethod
    def kill(self, worker: str) -> None:
        """The worker's supervisors clean up after it."""

    @abstractmethod
    def close(self) -> None:
        """Waits for the workers to clean up, so that nothing is left when the driver exits."""

    def reserve(self, places: dict[str, Place]) -> None:
        """These workers, which are about to start, get their devices all at once or not at all."""

    def release(self, worker: str) -> None:
        """The worker will not start again, so what was reserved for it may go to others."""

    def is_alive(self, node: Node) -> bool:
        return True

    def request(self, demand: Demand) -> None:
        """Asks for more nodes, where there is anyone to ask."""

    def deliver(self, worker: str, handle: Handle, event: Event) -> None:
        """Any thread may call this."""
        self._events.put((worker, handle, event))

    def next_event(self, timeout_s: float) -> tuple[str, Event] | None:
        try:
            worker, handle, event = self._events.get(timeout=timeout_s)
        except queue.Empty:
            return None
        # What a killed worker says afterwards is no news.
        return (worker, event) if self.handles.get(worker) is handle else None

    @property
    def has_events(self) -> bool:
        return not self._events.empty()


class WorkerService:
    """An executor calls this in a worker's process. Each reply is an event."""

    def __init__(self) -> None:
        self._worker = Worker()

    def placed(self) -> Placed:
        return Placed()

    def start(self, placement: Placement, config: WorkerConfig) -> Ready | Refused:
        try:
            ready = self._worker.start(placement, config)
        except UserError as refusal:
            return Refused(str(refusal))
        # So that its bookkeeping stays off other workers' cores.
        pin(psutil.Process(), ready.cores)
        return ready

    def run(self, assignment: Assignment) -> Outcome:
        if (errand := assignment.errand) is None:
            return self._worker.run(assignment, run_case)
        answers: list[object] = []
        outcome = self._worker.run(assignment, lambda attempt: answers.append(errand(attempt)))
        return replace(outcome, answer=next(iter(answers), None))

    def next_update(self, pause_s: float = 0) -> Update:
        return self._worker.next_update(pause_s)

    def stop(self) -> None:
        self._worker.stop()


def users_environment() -> dict[str, str]:
    environment = dict(os.environ)
    if path := environment.get("PYTHONPATH"):
        # Cases run in their model's folder.
        entries = (str(Path(entry).absolute()) for entry in path.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(entries)
    return environment
