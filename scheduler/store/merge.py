"""Joins the folders that the shards of one run wrote."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, product
from types import SimpleNamespace

from benchfleet.scheduler.store import parquet, row_files
from benchfleet.scheduler.store.heartbeat import STATUS
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import INVOCATIONS, PLAN, RunFolder
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.identity import mismatches
from benchfleet.schemas.row import Row

# The conditions that a plan leaves to each shard's machine.
_OF_THE_MACHINE = {"device_name": "devices", "threads": "thread counts"}


def merge(sources: list[RunFolder], results: Results) -> list[RunFolder]:
    """Copies what `results` lacks, and returns the runs that the sources now belong to."""
    _refuse_unlike(sources)
    targets: dict[str, RunFolder] = {}
    with results.folder.locked():
        for source in sorted(sources, key=RunFolder.position):
            target = _target_for(source, results)
            _copy(source, target)
            targets[target.run_id] = target
        for target in targets.values():
            results.compact(target)
    return list(targets.values())


def unlike_machines(rows: list[Row]) -> Iterator[str]:
    """Names the ways in which the machines behind one device's rows differ."""
    for device, column in product(sorted({row.device or "" for row in rows}), _OF_THE_MACHINE):
        values = {getattr(row, column) for row in rows if row.device == device} - {None}
        seen = [SimpleNamespace(**{column: value}) for value in values]
        if any(mismatches(*pair) for pair in combinations(seen, 2)):
            listed = ", ".join(map(str, sorted(values)))
            yield f"the shards ran on unlike {_OF_THE_MACHINE[column]}: {listed}"


def _refuse_unlike(sources: list[RunFolder]) -> None:
    first = sources[0]
    for other in sources[1:]:
        if other.plan.fingerprint != first.plan.fingerprint:
            raise UserError(
                f"{first.folder.location} and {other.folder.location} ran different plans: "
                f"{other.plan.difference_from(first.plan)}. Nothing was merged"
            )


def _target_for(source: RunFolder, results: Results) -> RunFolder:
    invocations = source.invocations()
    for run in results.runs():
        if run.marks & source.marks:
            return run
    run_id = source.run_id if any(invocation.named_run for invocation in invocations) else None
    plan, started = source.plan, source.started_partitions()
    target = results.run_to_join(plan, started, run_id)
    is_whole = len(plan.cases_in(started)) == len(plan.cases)
    if is_whole and not (target.folder.exists(PLAN) or results.folder.exists(source.run_id)):
        # Its folder may have been renamed to something that cannot be a run id.
        with suppress(UserError):
            return results.run_to_join(plan, started, source.run_id)
    return target


def _copy(source: RunFolder, target: RunFolder) -> None:
    # Invocations go first: by them, a merge that was cut short finds its run again.
    for invocation in source.invocations():
        target.begin(source.plan, invocation)
    present = set(target.folder.files(recursive=True))
    for name in source.folder.files(recursive=True):
        holds_rows = name.endswith(".parquet") or name.startswith(row_files.SUPERSEDED)
        of_drivers = name == PLAN or name.startswith((INVOCATIONS, f"{STATUS}/"))
        if not (holds_rows or of_drivers or name in present):
            target.folder.write(name, source.folder.read(name))
    _copy_rows(source, target)


def _copy_rows(source: RunFolder, target: RunFolder) -> None:
    """Attempts are matched by content, since compaction changes the files that hold them."""
    known = set(row_files.keys(parquet.concatenate(row_files.read_all(target.folder)[1:])))
    lacking = (row_files.without(table, known) for table in row_files.read_all(source.folder)[1:])
    row_files.add(target.folder, *(parquet.with_run_id(part, target.run_id) for part in lacking))
