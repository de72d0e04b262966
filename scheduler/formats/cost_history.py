"""What models cost in the past, from our results or from upstream's performance CSV."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from benchfleet.scheduler.formats.file_names import setting_in
from benchfleet.scheduler.formats.text.csv_table import read_records
from benchfleet.scheduler.formats.text.text_file import read_text
from benchfleet.scheduler.plan.costs import SETTING_FIELDS, Observation
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import readable
from benchfleet.schemas.case import Case
from benchfleet.schemas.errors import Warn
from benchfleet.schemas.identity import is_comparison
from benchfleet.schemas.metadata import MAX_COST_S
from benchfleet.schemas.row import Row

# Upstream warms up with 5 calls and times 30, for eager and compiled each.
_UPSTREAM_STEPS = 35
_RECENT_RUNS = 20


def read_history(locations: Iterable[str], cases: Sequence[Case], warn: Warn) -> list[Observation]:
    """The oldest observation comes first. `cases` are those about to be planned."""
    models = {case.model for case in cases}
    history = []
    for location in locations:
        path = Path(location)
        found = _from_csv(path, warn) if path.is_file() else _from_results(location, cases, warn)
        if not any(observation.model in models for observation in found):
            warn(f"--history {location} has no cost for any of the selected models")
        history += found
    return history


def _from_csv(path: Path, warn: Warn) -> list[Observation]:
    file, setting = read_text(path), setting_in(path.stem)
    observations = []
    for record in read_records(file, {"name", "speedup", "abs_latency"}):
        speedup, latency_ms = record.number("speedup"), record.number("abs_latency")
        compile_s = record.number("compilation_latency") or 0
        # Zeros and words stand for failures, which say nothing of a cost.
        if speedup and latency_ms and min(speedup, latency_ms) > 0:
            device = {"device": record.text("dev").lower()} if record.text("dev") else {}
            cost_s = _upstream_cost_s(speedup, latency_ms, compile_s)
            observations.append(Observation(record.text("name"), cost_s, setting | device))
    for warning in file.warnings():
        warn(warning)
    return observations


def _upstream_cost_s(speedup: float, latency_ms: float, compile_s: float) -> float:
    return min(max(compile_s, 0) + _UPSTREAM_STEPS * latency_ms * (1 + speedup) / 1000, MAX_COST_S)


def _cost_s(row: Row) -> float | None:
    # A comparison's time is that of many processes.
    if is_comparison(row):
        return None
    if row.imported_from and row.speedup and row.latency_ms:
        return _upstream_cost_s(row.speedup, row.latency_ms, row.compile_s or 0)
    return row.wall_s if row.status in ("ok", "accuracy_failed", "timeout") else None


def _from_results(location: str, cases: Sequence[Case], warn: Warn) -> list[Observation]:
    case_ids = {case.case_id for case in cases}
    observations: list[Observation] = []
    usable = 0
    newest_first = reversed(Results.open(location).runs())
    for run, (rows, planned) in readable(newest_first, lambda r: (r.rows(), r.planned_cases())):
        # Its other shards may be planning now, and must not see rows that the first did not.
        if {case.case_id for case in planned} == case_ids and run.missing_cases(rows):
            warn(f"--history leaves out run {run.run_id}, an unfinished run of these same cases")
            continue
        observations[:0] = [
            Observation(row.model, cost_s, {name: getattr(row, name) for name in SETTING_FIELDS})
            for row in rows
            if (cost_s := _cost_s(row))
        ]
        if (usable := usable + (not any(map(is_comparison, rows)))) == _RECENT_RUNS:
            break
    return observations
