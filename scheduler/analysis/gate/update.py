"""Makes the actual figures the baseline, in the baseline's own format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchfleet.scheduler.analysis.gate.baseline import Settings
from benchfleet.scheduler.analysis.gate.outcome import GateResult
from benchfleet.scheduler.analysis.gate.sides import (
    AnyRun,
    Entry,
    FileRun,
    GateSide,
    StoredRun,
    is_same_run,
    open_side,
)
from benchfleet.scheduler.analysis.names import rows_named
from benchfleet.scheduler.formats.export import export_text, format_of
from benchfleet.scheduler.formats.foreign import Revision
from benchfleet.scheduler.formats.text.text_file import is_stream, write_text
from benchfleet.scheduler.store.folder import Folder
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import ImportedRun
from benchfleet.scheduler.store.updating import updating_file, updating_folder
from benchfleet.schemas.doubts import doubts_on
from benchfleet.schemas.errors import IncompleteError, UserError
from benchfleet.schemas.row import Row
from benchfleet.schemas.run import Origin, new_stamp

_FILE_SUFFIXES = (".csv", ".json", ".jsonl")


@contextmanager
def baseline_to_update(location: str) -> Iterator[GateSide]:
    """No other update can come between reading it and changing it. It need not exist yet."""
    path = Path(location).expanduser()
    if _is_file(location):
        with nullcontext() if is_stream(path) else updating_file(path):
            yield open_side(location) if path.exists() else GateSide(location, [])
    else:
        with updating_folder(Folder.at(location)):
            yield open_side(location)


def _is_file(location: str) -> bool:
    path = Path(location).expanduser()
    if "://" in location or path.is_dir():
        return False
    return path.exists() or path.suffix.lower() in _FILE_SUFFIXES


def update(outcome: GateResult, expected: GateSide, names: Sequence[str] = ()) -> list[str]:
    """Given `names`, it accepts those cases alone. Returns warnings."""
    outcome = _to_accept(outcome, expected, names)
    itself = next((run for run in expected.runs if is_same_run(run, outcome.actual)), None)
    if itself and not isinstance(itself, StoredRun):
        raise UserError("--update needs a baseline apart from the results that it takes")
    rows = {row.case_id: row for row in outcome.actual.rows() if row.status != "not_run"}
    taken = [
        (rows[case.actual.case_id], case.expected)
        for case in outcome.cases
        if case.actual and case.actual.case_id in rows
    ]
    warnings = []
    if broken := sum(case.finding.verdict == "broken" for case in outcome.cases):
        warnings.append(f"{broken} broken case(s) are now expected to end as they did")
    if expected.file:
        # A file cannot say that a figure is in doubt.
        held = [(row, old) for row, old in taken if _is_doubted(row) and old and old.status == "ok"]
        held_ids = {row.case_id for row, _ in held}
        taken = [(row, old) for row, old in taken if row.case_id not in held_ids]
        if held:
            warnings.append(f"suspect rows left the old figures in place: {_names(held)}")
    if doubted := [(row, old) for row, old in taken if _is_doubted(row)]:
        warnings.append(f"suspect rows are now the baseline, so measure again: {_names(doubted)}")
    path = Path(expected.location).expanduser()
    if expected.file:
        _refuse_other_setting(outcome, expected)
        kept = {entry.case_id for _, entry in outcome.kept}
        gone = {case.entry.case_id for case in outcome.cases if case.actual is None}
        replaced = {old.case_id: row for row, old in taken if old}
        added = [row for row, old in taken if old is None]
        sources = outcome.actual.records if isinstance(outcome.actual, FileRun) else {}
        expected.file.revise(Revision(replaced, added, gone - kept, sources))
    elif _is_file(expected.location):
        text = export_text([row for row, _ in taken], format_of(path))
        write_text(path, text)
    elif isinstance(itself, StoredRun):
        itself.run.accept(row.case_id for row, _ in taken)
    else:
        outcome = replace(outcome, kept=[]) if names else outcome
        _add_run(outcome, [row for row, _ in taken], Results(expected.location), bool(names))
    return warnings


def _to_accept(outcome: GateResult, expected: GateSide, names: Sequence[str]) -> GateResult:
    if not names:
        if not any(case.actual and case.actual.status == "ok" for case in outcome.cases):
            raise IncompleteError(f"nothing was measured, so {expected.location} is left as it was")
        return outcome
    chosen = {one.case_id for one in rows_named([case.entry for case in outcome.cases], names)}
    cases = [case for case in outcome.cases if case.entry.case_id in chosen]
    if not (expected.file or all(case.actual for case in cases)):
        raise UserError("a missing case is accepted only with all the others: give no --only")
    return replace(outcome, cases=cases)


def _is_doubted(row: Row) -> bool:
    return bool(row.latency_ms and doubts_on("latency_ms", row, lasting_too=False))


def _names(pairs: Sequence[tuple[Row, Entry | None]]) -> str:
    return ", ".join(dict.fromkeys(row.model for row, _ in pairs))


def _refuse_other_setting(outcome: GateResult, expected: GateSide) -> None:
    ours, theirs = (case.actual for case in outcome.cases if case.actual), expected.runs[-1].entries
    if theirs and not Settings(theirs).has_any(ours):
        raise UserError(f"{expected.location} is for another setting, and is left as it was")


def _add_run(outcome: GateResult, rows: list[Row], results: Results, only_some: bool) -> None:
    """Earlier runs stay, since they tell of each case's noise."""
    results.refuse_single_run()
    sources: dict[AnyRun, set[str]] = {}
    for run, entry in outcome.kept:
        sources.setdefault(run, set()).add(entry.case_id)
    accepted = ImportedRun(results.folder / f"accepted-{new_stamp()}")
    _copy_evidence(outcome.actual, rows, accepted)
    for run, case_ids in sources.items():
        kept = run.rows(case_ids)
        _copy_evidence(run, kept, accepted)
        rows += kept
    # Logs stay with the run that wrote them, and the new run is no partition of anything.
    paths = ("log_path", "trace_path", "debug_path")
    blanks = dict.fromkeys((*paths, "partition_id", "total_partitions"))
    rows = [row.model_copy(update=blanks) for row in rows]
    # A clock that is behind the baseline's must not hide the update under an older run.
    times = [run.position()[0] + timedelta(microseconds=1) for run in results.runs()[-1:]]
    actual = outcome.actual
    source = actual.run.folder.location if isinstance(actual, StoredRun) else actual.label
    now = max([datetime.now(UTC), *times])
    origin = Origin(source=source, measured_at=now, accepted=True, has_only_some=only_some)
    accepted.store(rows, origin)


def _copy_evidence(source: AnyRun, rows: list[Row], accepted: ImportedRun) -> None:
    """A baseline must be able to explain a change after the run that it came from is gone."""
    if isinstance(source, StoredRun):
        accepted.evidence.add(source.run.evidence.of_rows(rows))
