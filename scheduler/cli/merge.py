import click

from scheduler.cli.common import Command, say, warn
from schemas.errors import ExitCode, IncompleteError


@click.command("merge", cls=Command)
@click.argument("folders", nargs=-1, required=True, metavar="DIR...")
@click.option("--results", default="results", show_default=True, help="Where to put the run.")
@click.option("--run-id", help="Which run to take from each DIR.  [default: its latest]")
def command(folders: tuple[str, ...], results: str, run_id: str | None) -> ExitCode:
    """Join the partitions of one run.

    Safe to repeat. Refuses plans that differ, and exits 3 naming whatever is missing.
    """
    from scheduler.cli.output.completeness import report_completeness
    from scheduler.store.merge import merge
    from scheduler.store.results import Results

    sources = []
    for folder in map(Results.open, folders):
        if not (runs := folder.runs()):
            # A shard that died early leaves an empty folder; its partition is named below.
            warn(folder.describe_emptiness())
            continue
        sources.append(folder.run(run_id))
        if len(runs) > 1 and run_id is None:
            warn(f"{folder.folder.location} holds {len(runs)} runs; taking {sources[-1].run_id}")
    if not sources:
        raise IncompleteError("there is no run to merge")

    codes = []
    for run in merge(sources, Results(results)):
        rows = run.rows()
        say(f"run {run.run_id}: {len(rows)} of {len(run.plan.cases)} rows in {run.folder.location}")
        for device in sorted({row.device for row in rows if row.device}):
            names = {row.device_name for row in rows if row.device == device and row.device_name}
            if len(names) > 1:
                warn(f"the shards ran on unlike devices: {', '.join(sorted(names))}")
        codes.append(report_completeness(run, rows))
    return max(codes)
