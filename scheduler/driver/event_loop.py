"""Turns the workers' events into the dispatcher's decisions, and those into rows."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from benchfleet.scheduler.driver.dispatcher import Dispatcher, Policy, Result
from benchfleet.scheduler.driver.heartbeats import Heartbeats
from benchfleet.scheduler.driver.node_search import Room
from benchfleet.scheduler.driver.pool import WorkerPool
from benchfleet.scheduler.driver.record import INTERRUPTED, RunRecord
from benchfleet.scheduler.driver.wide_cases import Task
from benchfleet.scheduler.executors.base import Lost
from benchfleet.scheduler.worker.messages import (
    Assignment,
    Outcome,
    Ready,
    TimeShare,
    Update,
    end_row,
    new_row,
)
from benchfleet.schemas.case import Case
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.row import Row
from benchfleet.schemas.status import FAILURES, Status

# Most cases pass early and hand their time on, so a suspect may take more than an even share.
_SHARES = 2
# While events are queueing, rows wait this long at most, so that many share a file.
_SAVE_WITHIN_S = 0.25


class Progress(Protocol):
    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None:
        """The same message may come many times, and is to be shown once."""

    def begin(self, cases: Sequence[Case]) -> None: ...

    def working(self, worker: str, activity: str | None) -> None: ...

    def finished(self, row: Row, final: bool) -> None: ...


class Budget:
    """Shares what is left of a comparison's time among the cases that are left."""

    def __init__(self, seconds: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began = clock, clock()
        self._deadline = None if seconds is None else self._began + seconds

    def time_share(self, open_cases: int, workers: int) -> TimeShare | None:
        if self._deadline is None:
            return None
        left_s = max(0.0, self._deadline - self._clock())
        share = min(1, _SHARES * workers / (open_cases + workers))
        return TimeShare(left_s * share, left_s, self._deadline - self._began - left_s)


class EventLoop:
    def __init__(
        self,
        pool: WorkerPool,
        record: RunRecord,
        policy: Policy,
        budget: Budget,
        progress: Progress,
        room: Room,
    ) -> None:
        self._room = room
        self._pool, self._record, self._budget, self._progress = pool, record, budget, progress
        self._dispatcher = Dispatcher(record.plan, record.to_run, policy)
        self._ready: dict[str, Ready] = {}
        self._updates: dict[str, Update] = {}
        self._heartbeats = Heartbeats(record, progress.warn)
        # To the dispatcher each lane is a worker. This has the real one, and the lane's number.
        self._lanes: dict[str, tuple[str, int]] = {}
        self._unreported: list[tuple[Row, bool]] = []
        self._save_by = math.inf

    def run(self, ready: dict[str, Ready], interrupted: Callable[[], bool]) -> None:
        """Returns when every case has a row."""
        with self._heartbeats:
            try:
                self._run(ready, interrupted)
            finally:
                self._save_and_report()

    def _run(self, ready: dict[str, Ready], interrupted: Callable[[], bool]) -> None:
        self._progress.begin(self._record.to_run)
        for worker, event in ready.items():
            self._on_ready(worker, event)
        while self._dispatcher.open_cases and not (interrupted() or self._pool.exhausted):
            self._pass_over_the_too_wide()
            for worker, task in self._dispatcher.assign(self._pool.most_on_one_node):
                self._updates[worker] = Update()
                self._heartbeats.started(worker, self._ready[worker].node, task.case.case_id)
                owner, lane = self._lanes[worker]
                self._pool.run(owner, replace(self._assignment(task), lane=lane))
            self._take_event(interrupted)
            if not self._pool.has_events or time.monotonic() >= self._save_by:
                self._save_and_report()
            self._record.check_folder()
        for worker, update in self._updates.items():
            if (outcome := update.outcome or update.so_far) and self._dispatcher.running(worker):
                self._record.add(outcome, worker, final=True)
        no_worker = f"no worker was left to run it: {self._pool.last_trouble}"
        self._record.end(INTERRUPTED if interrupted() else no_worker)

    def _take_event(self, interrupted: Callable[[], bool]) -> None:
        match self._pool.next_event():
            case worker, Ready() as event:
                self._on_ready(worker, event)
            case worker, Update() as update:
                self._on_update(self._lane(worker, update.lane), update)
            # A signal to every process of a job takes the workers too: no fault of theirs.
            case worker, Outcome() as outcome if not (
                outcome.infrastructure_fault and interrupted()
            ):
                self._on_outcome(self._lane(worker, outcome.lane), outcome)
            case worker, Lost(cause) if not interrupted():
                self._on_lost(worker, cause)

    def _save_and_report(self) -> None:
        self._record.save()
        for row, final in self._unreported:
            self._progress.finished(row, final)
        self._unreported, self._save_by = [], math.inf

    def _pass_over_the_too_wide(self) -> None:
        pool, like = self._pool, next(iter(self._ready.values()), None)
        for task in self._dispatcher.give_up_wider_than(pool.most_workers):
            is_beyond_room = task.devices > self._room.devices
            status: Status = "not_run" if pool.may_grow and not is_beyond_room else "skipped"
            why = self._room.why if is_beyond_room else pool.describe_shortage()
            row = self._record.pass_over(task.case, status, why, like)
            self._heartbeats.finished(None, row, final=True)
            self._progress.finished(row, True)

    def _assignment(self, task: Task) -> Assignment:
        share = self._budget.time_share(self._dispatcher.open_cases, self._dispatcher.workers)
        links = (link for worker in task.workers[1:] if (link := self._ready[worker].link))
        waiting = max(0, self._dispatcher.open_cases / self._dispatcher.workers - 1)
        model = self._record.plan.models[task.case.model]
        return Assignment(task.case, model, share, (*links,), cases_waiting=waiting)

    def _on_ready(self, worker: str, ready: Ready) -> None:
        self._progress.working(worker, None)
        self._progress.say(
            f"worker {worker} is ready on {ready.node}: {ready.device_name}, "
            f"{ready.threads} thread(s) on cores {_ranges(ready.cores)}"
        )
        for number, name in enumerate(lanes := self._lanes_of(worker)):
            self._ready[name], self._lanes[name] = ready, (worker, number)
            self._dispatcher.join(name, ready.node, beside=lanes[0])

    def _lane(self, worker: str, number: int) -> str:
        return worker if self._record.plan.method.lanes == 1 else f"{worker}.{number}"

    def _lanes_of(self, worker: str) -> list[str]:
        return [self._lane(worker, number) for number in range(self._record.plan.method.lanes)]

    def _on_update(self, worker: str, update: Update) -> None:
        self._dispatcher.heard_from(worker)
        task = self._dispatcher.running(worker)
        if task and task.case.case_id == update.case_id:
            so_far = update.so_far or self._updates[worker].so_far
            self._updates[worker] = replace(update, so_far=so_far)
            self._heartbeats.updated(worker, update)
            doing = "; ".join(filter(None, [update.phase, update.progress]))
            self._progress.working(worker, f"{task.case.model}: {doing}")

    def _on_lost(self, worker: str, cause: str) -> None:
        for name in self._lanes_of(worker):
            self._on_lane_lost(name, cause)

    def _on_lane_lost(self, worker: str, cause: str) -> None:
        if task := self._dispatcher.running(worker):
            update, comparison = self._updates[worker], self._record.plan.comparison
            row = new_row(self._assignment(task), comparison, self._ready[worker])
            rank = "rank 0: " if task.devices > 1 else ""
            reason = f"{rank}worker {worker} was lost: {cause}"
            end_row(row, Failure("crashed", reason), update.phase or "start", update.log_tail)
            lost = Outcome(row, update.log_tail, infrastructure_fault=True)
            self._on_outcome(worker, update.outcome or lost)
        self._dispatcher.leave(worker)

    def _on_outcome(self, worker: str, outcome: Outcome) -> None:
        if outcome.infrastructure_fault:
            result = Result.INFRASTRUCTURE_FAULT
        else:
            result = Result.MODEL_FAILURE if outcome.row.status in FAILURES else Result.DONE
        decision = self._dispatcher.finish(worker, result, outcome.faulty_rank)
        self._record.add(outcome, worker, decision.final)
        self._heartbeats.finished(worker, outcome.row, decision.final)
        self._progress.working(worker, None)
        self._unreported.append((outcome.row, decision.final))
        self._save_by = min(self._save_by, time.monotonic() + _SAVE_WITHIN_S)
        if decision.retire:
            cause = "it had infrastructure faults on several models in a row"
            owner, _ = self._lanes[decision.task.faulted_on[-1]]
            if not any(map(self._dispatcher.has, self._lanes_of(owner))):
                self._pool.retire(owner, cause)


def _ranges(cores: list[int]) -> str:
    starts = [core for core in cores if core - 1 not in cores]
    ends = [core for core in cores if core + 1 not in cores]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True))
