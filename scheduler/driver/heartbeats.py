"""Tells the store what the workers are doing, for `status` to read from anywhere."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

from benchfleet.scheduler.driver.record import RunRecord
from benchfleet.scheduler.store.heartbeat import (
    HEARTBEAT_EVERY_S,
    Heartbeat,
    RunningCase,
    heartbeat_file,
    write_heartbeat,
)
from benchfleet.scheduler.worker.messages import Update
from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.row import Row
from benchfleet.schemas.run import new_stamp

# The driver may share the cases' cores, so however much changes, it writes no more often.
_LOOK_EVERY_S = 1.0


class TimeLeft:
    """The plan's estimates of the cases that are left, scaled by how true the others proved."""

    def __init__(self, estimates_s: dict[str, float]) -> None:
        self._estimates_s, self._left_s = estimates_s, sum(estimates_s.values())
        self._estimated_s = self._took_s = 0.0

    def finished(self, row: Row) -> None:
        self._left_s -= self._estimates_s[row.case_id]
        if row.wall_s and row.status not in ("skipped", "not_run"):
            self._estimated_s += self._estimates_s[row.case_id]
            self._took_s += row.wall_s

    def seconds(self, elapsed_s: dict[str, float]) -> float | None:
        """`elapsed_s` has the running cases. It is None until some case has been measured."""
        if not self._estimated_s:
            return None
        pace = self._took_s / self._estimated_s
        rests = [max(0, self._estimates_s[case] * pace - s) for case, s in elapsed_s.items()]
        waiting_s = (self._left_s - sum(map(self._estimates_s.__getitem__, elapsed_s))) * pace
        return max(0, *rests, (waiting_s + sum(rests)) / (len(rests) or 1))


class Heartbeats:
    """They are written by a thread, so that a slow store holds up no worker."""

    def __init__(self, record: RunRecord, warn: Warn) -> None:
        self._record, self._warn, self._id = record, warn, new_stamp()
        costs = record.plan.wall_costs_s()
        self._time_left = TimeLeft({one.case_id: costs[one.model] for one in record.to_run})
        self._running: dict[str, RunningCase] = {}
        self._has_news, self._ended = False, threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)

    def __enter__(self) -> Self:
        self._write()
        self._thread.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        # After an error it stays, and says where the run was when its driver died.
        if error is None:
            with suppress(UserError):
                self._record.run.folder.delete(heartbeat_file(self._id))

    def started(self, worker: str, node: str, case_id: str) -> None:
        self._running[worker] = RunningCase(case_id=case_id, worker=worker, node=node)
        self._has_news = True

    def updated(self, worker: str, update: Update) -> None:
        before = self._running[worker]
        changes = {"phase": update.phase or before.phase, "log_tail": update.log_tail}
        self._running[worker] = before.model_copy(update=changes)
        self._has_news |= changes["phase"] != before.phase

    def finished(self, worker: str | None, row: Row, final: bool) -> None:
        if worker:
            del self._running[worker]
        if final:
            self._time_left.finished(row)
        self._has_news = True

    def _keep_writing(self) -> None:
        while not self._ended.wait(_LOOK_EVERY_S):
            if self._has_news or time.monotonic() - self._written_at >= HEARTBEAT_EVERY_S:
                self._write()

    def _write(self) -> None:
        self._has_news, self._written_at = False, time.monotonic()
        record, running, now = self._record, (*self._running.copy().values(),), datetime.now(UTC)
        elapsed_s = {one.case_id: (now - one.since).total_seconds() for one in running}
        heartbeat = Heartbeat(
            partition_ids=record.partition_ids,
            running=running,
            time_left_s=self._time_left.seconds(elapsed_s),
        )
        try:
            write_heartbeat(record.run.folder, self._id, heartbeat)
        except UserError as error:
            self._warn(f"`status` cannot follow this run: {error}")
