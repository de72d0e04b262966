"""Several cases under way on one device. Each compiles on cores of its own, and is timed alone.

A lane is a thread of the worker. It holds its own lock except while it waits for its case process,
so whoever holds every lane's lock knows that the worker's other threads are still.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from benchfleet.scheduler.worker.process.device_use import DeviceUse, Stoppable

_LOOK_FOR_ROOM_EVERY_S = 0.5


class Lane(DeviceUse):
    def __init__(self, device: "Lanes", number: int, cores: list[int]) -> None:
        super().__init__()
        self.device, self.number, self._cores = device, number, cores
        # Whether another case has been under way at any time during this one.
        self.was_shared = False
        # Told of each stop, so that the worker is not taken to be stuck.
        self.on_stop: Callable[[float], None] = lambda _: None
        self.active = threading.Lock()
        self._stops: list[tuple[float, float]] = []
        self._is_alone = False

    @property
    def processes_on_device(self) -> int:
        return sum(len(lane.processes) for lane in self.device.lanes)

    def stopped_s(self, start: float, end: float) -> float:
        return sum(max(0, min(end, until) - max(start, since)) for since, until in self._stops)

    def note_stop(self, since: float) -> None:
        # A wait takes in the stops that came during it.
        counted_s = self.stopped_s(since, until := time.monotonic())
        self._stops = [*(stop for stop in self._stops if stop[0] < since), (since, until)]
        self.on_stop(until - since - counted_s)

    def add(self, process: Stoppable) -> None:
        self.processes.append(process)
        if not self._is_alone:
            process.move_to(self._cores)

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        if self._is_alone:
            yield
            return
        self.active.release()
        try:
            yield
        finally:
            self.active.acquire()

    @contextmanager
    def alone(self) -> Iterator[None]:
        if self._is_alone:
            yield
            return
        asked_at = time.monotonic()
        with ExitStack() as held:
            with self.stoppable():
                held.enter_context(self.device.timing)
            others = [lane for lane in self.device.lanes if lane is not self]
            for lane in others:
                held.enter_context(lane.active)
            for lane in others:
                held.enter_context(lane._stopped())
            self.note_stop(asked_at)
            held.enter_context(self._on_all_cores(self.device.cores))
            yield

    @contextmanager
    def under_way(self) -> Iterator[None]:
        with self.active:
            self._stops = []
            yield

    @contextmanager
    def _stopped(self) -> Iterator[None]:
        for process in self.processes:
            process.note_descendants()
        since = time.monotonic()
        for process in self.processes:
            process.freeze()
        try:
            yield
        finally:
            for process in self.processes:
                process.thaw()
            self.note_stop(since)

    @contextmanager
    def _on_all_cores(self, cores: list[int]) -> Iterator[None]:
        self._is_alone = True
        for process in self.processes:
            process.move_to(cores)
        try:
            yield
        finally:
            self._is_alone = False
            for process in self.processes:
                process.move_to(self._cores)


class Lanes:
    """`turn` keeps other jobs off the device, and is held while any lane has a case."""

    def __init__(
        self,
        count: int,
        cores: list[int],
        turn: Callable[[], AbstractContextManager[object]],
        has_room: Callable[[], bool],
    ) -> None:
        share = len(cores) // count
        self.lanes = [Lane(self, k, cores[k * share : (k + 1) * share]) for k in range(count)]
        self.cores, self.timing = cores, threading.Lock()
        self._turn, self._has_room, self._held = turn, has_room, ExitStack()
        self._changed = threading.Condition()
        self._busy: set[Lane] = set()
        self._wanting_it_alone: set[Lane] = set()

    @contextmanager
    def admitted(self, lane: Lane, with_no_other: bool = False) -> Iterator[None]:
        """A case starts beside others only while there is memory for one more."""
        with self._changed:
            if with_no_other:
                self._wanting_it_alone.add(lane)
            while not self._may_start(lane):
                self._changed.wait(_LOOK_FOR_ROOM_EVERY_S)
            if not self._busy:
                self._held.enter_context(self._turn())
            lane.was_shared = False
            self._busy.add(lane)
            for one in self._busy if len(self._busy) > 1 else ():
                one.was_shared = True
        try:
            with lane.under_way():
                yield
        finally:
            with self._changed:
                self._busy.remove(lane)
                self._wanting_it_alone.discard(lane)
                if not self._busy:
                    self._held.close()
                self._changed.notify_all()

    def _may_start(self, lane: Lane) -> bool:
        if self._wanting_it_alone:
            return lane in self._wanting_it_alone and not self._busy
        return not self._busy or self._has_room()
