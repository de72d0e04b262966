"""How far a run has come, from its plan, its rows so far and its drivers' heartbeats."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from benchfleet.scheduler.store.heartbeat import Heartbeat, RunningCase, heartbeats
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.row import Row
from benchfleet.schemas.status import FAILURES


@dataclass(frozen=True)
class CaseState:
    """`state` is a row's status, or `running`, `waiting`, or `lost` with its driver."""

    state: str
    # Until a case has a row, this has only its names.
    row: Row
    underway: RunningCase | None = None

    def record(self) -> dict[str, Any]:
        row, underway = self.row, self.underway
        place = underway or row
        is_running = underway and self.state == "running"
        elapsed_s = (datetime.now(UTC) - underway.since).total_seconds() if underway else None
        return {
            "name": row.model,
            "case_id": row.case_id,
            "state": self.state,
            "worker": place.worker,
            "node": place.node,
            "phase": place.phase,
            "elapsed_s": elapsed_s if is_running else row.wall_s,
            "reason": row.headline or None,
        }


@dataclass(frozen=True)
class RunState:
    """`state` is `running`, `silent`, `died`, `incomplete` or `finished`."""

    state: str
    cases: list[CaseState]
    drivers: list[Heartbeat]
    time_left_s: float | None

    def record(self) -> dict[str, Any]:
        counts = Counter(case.state for case in self.cases)
        left = counts["waiting"] + counts["lost"] + counts["not_run"]
        return {
            "state": self.state,
            "planned": len(self.cases),
            "done": len(self.cases) - left - counts["running"],
            "failed": sum(counts[status] for status in FAILURES),
            "skipped": counts["skipped"],
            "running": counts["running"],
            "waiting": left,
            "time_left_s": self.time_left_s,
        }


def run_state(run: RunFolder) -> RunState:
    # Before the rows, or a run that ends meanwhile would have neither a driver nor all its rows.
    drivers = [(one, one.driver_state()) for one in _current_heartbeats(run)]
    cases = {
        one.case_id: CaseState("waiting", _unmeasured(one.case_id, one.model))
        for one in run.planned_cases()
    }
    cases |= {row.case_id: CaseState(row.status, row) for row in run.rows()}
    for heartbeat, state in drivers:
        for one in heartbeat.running:
            if (case := cases.get(one.case_id)) and not _ended_since(case, one.since):
                row = _unmeasured(one.case_id, case.row.model)
                cases[one.case_id] = CaseState(state if state == "running" else "lost", row, one)

    states = {state for _, state in drivers}
    is_whole = not any(case.state in ("waiting", "not_run") for case in cases.values())
    over = "finished" if is_whole else "incomplete"
    overall = next((one for one in ("running", "silent", "died") if one in states), over)
    live = [heartbeat for heartbeat, state in drivers if state == "running"]
    rests = [max(0, one.time_left_s - one.age_s) for one in live if one.time_left_s is not None]
    time_left_s = max(rests) if rests and len(rests) == len(live) else None
    return RunState(overall, [*cases.values()], [one for one, _ in drivers], time_left_s)


def _current_heartbeats(run: RunFolder) -> list[Heartbeat]:
    """Leaves out dead drivers whose partitions were undertaken again, as by --resume."""
    found = heartbeats(run.folder)
    invocations = run.invocations() if found else []

    def is_replaced(heartbeat: Heartbeat) -> bool:
        taken = {
            k for one in invocations if one.started_at > heartbeat.at for k in one.partition_ids
        }
        return heartbeat.driver_state() != "running" and taken >= set(heartbeat.partition_ids)

    return [one for one in found.values() if not is_replaced(one)]


def _unmeasured(case_id: str, model: str) -> Row:
    return Row(run_id="", case_id=case_id, model=model, status="ok", finished_at=None)


def _ended_since(case: CaseState, since: datetime) -> bool:
    return case.row.finished_at is not None and case.row.finished_at >= since
