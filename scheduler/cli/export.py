from pathlib import Path

import click

from scheduler.cli.common import Command, say
from schemas.errors import ExitCode, IncompleteError, UserError


@click.command("export", cls=Command)
@click.argument("results")
@click.option("--run-id", help="Which run.  [default: the latest]")
@click.option("--output", "-o", type=Path, metavar="FILE", help="[default: standard output]")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "json", "jsonl", "junit"]),
    help="json and jsonl are dashboard v3 records.  [default: from FILE's ending, else csv]",
)
def command(
    results: str, run_id: str | None, output: Path | None, file_format: str | None
) -> ExitCode:
    """Write a run as upstream's CSV, dashboard v3 JSON or JUnit XML.

    Exits 3 if the run is incomplete.
    """
    from scheduler.cli.output.completeness import report_completeness
    from scheduler.formats.export import export_text, write_file
    from scheduler.store.results import Results

    if output and output.is_dir():
        raise UserError(f"--output {output} is a folder; it names a file")
    run = Results.open(results).run(run_id)
    if not (rows := run.rows()):
        raise IncompleteError(f"run {run.run_id} has no rows")
    if output:
        for file in write_file(rows, output, file_format):
            say(f"wrote {file}")
    else:
        print(export_text(rows, file_format or "csv"), end="")
    return report_completeness(run, rows)
