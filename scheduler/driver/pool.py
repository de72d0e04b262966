"""Keeps up the number of workers: starts them as nodes come, and replaces or retires the lost."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from benchfleet.scheduler.executors.base import Event, Executor, Lost, Placed
from benchfleet.scheduler.executors.placement import (
    Demand,
    Node,
    Place,
    place_workers,
    refuse_unlike,
    together_first,
)
from benchfleet.scheduler.worker.messages import (
    Assignment,
    Placement,
    Ready,
    Refused,
    Update,
    WorkerConfig,
)
from benchfleet.scheduler.worker.outbox import HEARTBEAT_S
from benchfleet.schemas.device import names_card
from benchfleet.schemas.errors import UserError, Warn

_CHECK_EVERY_S = 2.0
_MENTION_WAITING_AFTER_S = 15.0
_WAIT_FOR_ROOM_S = 600.0
_WAIT_FOR_SLOWER_STARTS_S = 15.0
_STARTS_IN_A_ROW = 3
_LONGEST_SILENCE_S = 60.0


@dataclass
class _Member:
    node: Node
    placement: Placement
    starts: int = 0
    placed: bool = False
    ready: Ready | None = None
    # Counted check by check, so that a driver which was itself suspended blames nobody.
    silent_s: float = 0.0


class WorkerPool:
    """`wait_s` is how long to go on with no worker at all, in the hope of one."""

    def __init__(
        self,
        executor: Executor[Any],
        demand: Demand,
        wait_s: float,
        warn: Warn,
        interrupted: Callable[[], bool],
        preparing: Callable[[str, str], None] = lambda worker, phase: None,
    ) -> None:
        self._preparing = preparing
        self._executor, self._demand, self._wait_s = executor, demand, wait_s
        self._warn, self._interrupted = warn, interrupted
        self._members: dict[str, _Member] = {}
        self._spare: list[Place] = []
        self._started = self._limit = 0
        self._device_name: str | None = None
        self._checked_at = self._last_had_workers_at = time.monotonic()
        self.last_trouble, self.most_on_one_node = "no worker started", 0
        # Those of the widest case, until they have their devices.
        self._reserving: set[str] = set()
        self._nodes_to_come, self._has_retired, self._changed_at = 0.0, False, 0.0

    def start(
        self, places: list[Place], config: WorkerConfig, useful: int, nodes_to_come: float = 0
    ) -> dict[str, Ready]:
        """Starts at most `useful` workers, and returns those that are ready to begin together.

        Holding back until they are lets a bad request be refused before anything is stored.
        """
        self._config, (_, first) = config, places[0]
        self._limit = min(useful, self._demand.workers or useful)
        self._demand = replace(self._demand, gpu=first.gpu, threads=first.threads)
        self._nodes_to_come, self._changed_at = nodes_to_come, time.monotonic()
        self._reserve(places)
        self._fill_places()
        first_ready_at = None
        while not self._interrupted():
            self.next_event()
            if not (ready := {name: m.ready for name, m in self._members.items() if m.ready}):
                if self.exhausted or not (self._members or self._spare):
                    raise UserError(self.last_trouble)
                continue
            first_ready_at = first_ready_at or time.monotonic()
            waited_s = time.monotonic() - first_ready_at
            if len(ready) == len(self._members) or waited_s > _WAIT_FOR_SLOWER_STARTS_S:
                refuse_unlike(names := {one.device_name for one in ready.values()})
                self._device_name = names.pop()
                return ready
        return {}

    @property
    def exhausted(self) -> bool:
        """Says whether there is no worker, and no hope of one."""
        return not self._members and self._waited_enough()

    @property
    def may_grow(self) -> bool:
        # A node that was lost may be replaced.
        return self._nodes_to_come > 0 or self._has_retired

    @property
    def most_workers(self) -> int:
        """This is the most workers that the pool has, or may yet have, at one time."""
        if self.may_grow and time.monotonic() - self._changed_at < self._wait_s:
            return self._limit
        return min(self._limit, len(self._members) + len(self._spare))

    @property
    def has_events(self) -> bool:
        return self._executor.has_events

    def describe_shortage(self) -> str:
        if self._has_retired:
            return f"only {self.most_workers} worker(s) are left: {self.last_trouble}"
        if not self.may_grow:
            return f"every node has joined, and there are only {self.most_workers}"
        return f"there were only {self.most_workers}, after waiting {self._wait_s:g} s"

    def run(self, worker: str, assignment: Assignment) -> None:
        self._executor.run(worker, assignment)

    def next_event(self) -> tuple[str, Event] | None:
        """Waits briefly. Passes on `Ready` only for a worker that is fit to be given cases."""
        if time.monotonic() - self._checked_at > _CHECK_EVERY_S:
            self._look_for_nodes()
            self._check_silences()
            self._checked_at = time.monotonic()
        if (heard := self._executor.next_event(timeout_s=0.1)) is None:
            return None
        worker, event = heard
        member = self._members[worker]
        member.placed, member.silent_s = member.placed or isinstance(event, Placed), 0
        match event:
            case Placed():
                self._reserving.clear()
                self._fill_places()
            case Ready():
                if objection := self._objection_to(member, event):
                    self.retire(worker, objection)
                    return None
                member.ready, member.starts = event, 0
            case Refused(cause):
                self.retire(worker, cause)
            case Update():
                self._hear(worker, event)
            case Lost(cause):
                self._replace(worker, cause)
        return heard

    def _hear(self, worker: str, update: Update) -> None:
        if update.phase and not self._members[worker].ready:
            self._preparing(worker, update.phase)
        for message in update.notices:
            self._warn(message)

    def retire(self, worker: str, cause: str) -> None:
        if worker in self._members:
            self._executor.kill(worker)
            self._executor.release(worker)
            del self._members[worker]
            self._reserving.discard(worker)
            self._has_retired, self._changed_at = True, time.monotonic()
            self._last_had_workers_at, self.last_trouble = time.monotonic(), cause
            self._fill_places()
            if self._members or self._device_name:
                self._warn(f"worker {worker} is retired: {cause}")
            if self._device_name and self._wait_s and not self._members:
                self._warn(f"no worker is left; waiting up to {self._wait_s:g} s for a node")

    def _waited_enough(self) -> bool:
        return time.monotonic() - self._last_had_workers_at >= self._wait_s

    def _objection_to(self, member: _Member, ready: Ready) -> str | None:
        name, wanted = ready.device_name, self._demand.device_name
        # A worker that holds a card but times the CPU knows the card only by Ray's name for it.
        matched_by_ray = member.placement.gpu and member.node.card and ready.device == "cpu"
        if wanted and not (matched_by_ray or names_card(wanted, name)):
            return f"--device-name '{wanted}' was asked for, but the worker has {name}"
        if self._device_name not in (None, name):
            return f"it has {name}, and this run is on {self._device_name}"
        return None

    def _reserve(self, places: list[Place]) -> None:
        """Two runs that each held a part of what they need would wait for each other."""
        room = min(self._limit, len(places))
        size = max((size for size in self._demand.world_sizes if size <= room), default=0)
        self._spare = together_first(places, size)
        if size:
            reserved = {self._new_name(): self._spare.pop(0) for _ in range(size)}
            self._executor.reserve(reserved)
            self._reserving = {*reserved}
            for worker, place in reserved.items():
                self._start(worker, *place, starts=1)

    def _fill_places(self) -> None:
        while self._spare and len(self._members) < self._limit and not self._reserving:
            self._start(self._new_name(), *self._spare.pop(0), starts=1)
        if self._demand.world_sizes:
            on_each = Counter(member.node.label for member in self._members.values())
            self.most_on_one_node = max(on_each.values(), default=0)

    def _new_name(self) -> str:
        self._started += 1
        return f"w{self._started - 1}"

    def _start(self, worker: str, node: Node, placement: Placement, starts: int) -> None:
        self._members[worker] = _Member(node, placement, starts)
        self._executor.start(worker, node, placement, self._config)

    def _replace(self, worker: str, cause: str) -> None:
        member = self._members[worker]
        if not self._executor.is_alive(member.node):
            self.retire(worker, f"its node {member.node.label} was lost")
        elif member.starts >= _STARTS_IN_A_ROW:
            self.retire(worker, cause)
        else:
            if member.ready:
                self._warn(f"worker {worker} was lost ({cause}), and is starting again")
            self._executor.kill(worker)
            self._start(worker, member.node, member.placement, member.starts + 1)

    def _look_for_nodes(self) -> None:
        if (wanted := self._limit - len(self._members)) and (nodes := self._executor.new_nodes()):
            self._nodes_to_come -= len(nodes)
            try:
                demand = replace(self._demand, workers=self._demand.workers and wanted)
                # A node that is too small for a case may still hold some of its ranks.
                sizes = frozenset(range(2, max(demand.world_sizes, default=0) + 1))
                self._spare += place_workers(nodes, replace(demand, world_sizes=sizes))
            except UserError as refusal:
                self._warn(f"new nodes are left out: {refusal}")
            self._fill_places()

    def _check_silences(self) -> None:
        """Only a worker enforces --timeout, so one that is frozen would stall the run."""
        if self._executor.has_events:
            return
        limit_s = min(_LONGEST_SILENCE_S, self._config.timeout_s + 3 * HEARTBEAT_S)
        for worker, member in list(self._members.items()):
            member.silent_s += _CHECK_EVERY_S
            silent_s, label = member.silent_s, member.node.label
            if member.placed and silent_s > (limit_s if member.ready else _LONGEST_SILENCE_S):
                lost = Lost(f"it gave no sign of life for {silent_s:.0f} s")
                self._executor.deliver(worker, self._executor.handles[worker], lost)
            # Ray would let an actor wait for ever for resources that another job holds.
            elif not member.placed and silent_s > _MENTION_WAITING_AFTER_S:
                self._warn(f"waiting for {label}, whose resources another job holds")
                if silent_s > (self._wait_s or _WAIT_FOR_ROOM_S):
                    self.retire(worker, f"Ray had no room on {label} for {silent_s:.0f} s")
