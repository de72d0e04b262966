"""Joins the folders that the shards of one run wrote."""

import pyarrow as pa

from scheduler.store import parquet
from scheduler.store.results import Results
from scheduler.store.run import INVOCATIONS, PLAN, Run, superseded_name
from schemas.errors import UserError


def merge(sources: list[Run], results: Results) -> list[Run]:
    """Copies what `results` lacks, and returns the runs that the sources now belong to."""
    _refuse_unlike(sources)
    targets: dict[str, Run] = {}
    with results.folder.locked():
        for source in sorted(sources, key=Run.started_at):
            target = _target_for(source, results)
            _copy(source, target)
            targets[target.run_id] = target
        for target in targets.values():
            target.set_aside_superseded(case.case_id for case in target.plan.cases)
    return list(targets.values())


def _refuse_unlike(sources: list[Run]) -> None:
    first = sources[0]
    for other in sources[1:]:
        if other.plan.fingerprint != first.plan.fingerprint:
            raise UserError(
                f"{first.folder.location} and {other.folder.location} ran different plans: "
                f"{other.plan.difference_from(first.plan)}. Nothing was merged"
            )


def _target_for(source: Run, results: Results) -> Run:
    invocations = source.invocations()
    ids = {invocation.invocation_id for invocation in invocations}
    for run in results.runs():
        if any(invocation.invocation_id in ids for invocation in run.invocations()):
            return run
    run_id = source.run_id if any(invocation.named_run for invocation in invocations) else None
    return results.run_to_join(source.plan, source.started_partitions(), run_id)


def _copy(source: Run, target: Run) -> None:
    # Invocations go first: by them, a merge that was cut short finds its run again.
    for invocation in source.invocations():
        target.begin(source.plan, invocation)
    present = set(target.folder.files(recursive=True))
    row_files = {*source.row_files(), *source.superseded_files()}
    for name in source.folder.files(recursive=True):
        if name == PLAN or name.startswith(INVOCATIONS) or {name, superseded_name(name)} & present:
            continue
        if name in row_files:
            table = parquet.read(source.folder, name)
            run_ids = pa.repeat(target.run_id, len(table))
            table = table.set_column(table.schema.get_field_index("run_id"), "run_id", run_ids)
            target.folder.write(name, parquet.encode(table))
        else:
            target.folder.write(name, source.folder.read(name))
