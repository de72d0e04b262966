"""`import` and `export`: other tools' files, in and out."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from benchfleet.scheduler.cli.commands.common import Command
from benchfleet.scheduler.cli.output.messages import say, warn
from benchfleet.schemas.errors import ExitCode, IncompleteError, UserError

_FILES_PER_LOG_LINE = 200


@click.command("import", cls=Command)
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="FILE...")
@click.option("--results", default="results", show_default=True, help="Where to put the rows.")
@click.option(
    "--date",
    metavar="YYYY-MM-DD",
    help="When they were measured.  [default: from each file's path, else its content]",
)
def import_command(paths: tuple[Path, ...], results: str, date: str | None) -> ExitCode:
    """Store other tools' files, or folders of them, as runs.

    Reads upstream's CSVs and release summary, dashboard v3 JSON and pytest-benchmark JSON. Safe to
    repeat. Exits 2 if a file was refused, after importing the others.
    """
    from benchfleet.scheduler.formats.file_names import iso_date
    from benchfleet.scheduler.formats.importing import Importer, find_files
    from benchfleet.scheduler.store.results import Results

    if date is not None and iso_date(date) is None:
        raise UserError(f"--date {date} is not a date such as 2025-03-31 or 2025-03-31T04:00")
    importer = Importer(Results(results), iso_date(date))
    files, unreadable = find_files(paths)
    for problem in unreadable:
        say(f"error: {problem}")
    counts = Counter(refused=len(unreadable))
    for path in _with_progress(files):
        try:
            imported = importer.add(path)
        except IncompleteError:
            raise
        except UserError as error:
            say(f"error: {error}")
            counts["refused"] += 1
            continue
        for warning in imported.warnings:
            warn(warning)
        counts.update(rows=imported.rows, new=imported.rows > 0, known=imported.known)
        counts.update(undated=not imported.dated)

    if counts["undated"]:
        warn(f"{counts['undated']} file(s) have no date, so count as the oldest; --date gives one")
    print(
        f"imported {counts['rows']} row(s) from {counts['new']} file(s) into {results}; "
        f"{counts['known']} already there, {counts['refused']} refused"
    )
    if counts["refused"]:
        return ExitCode.BAD_INPUT
    if not (counts["new"] or counts["known"]):
        raise IncompleteError("there was nothing to import")
    return ExitCode.OK


def _with_progress(files: list[Path]) -> Iterator[Path]:
    if sys.stderr.isatty() and len(files) > 1:
        from rich.console import Console
        from rich.progress import track

        yield from track(files, "importing", console=Console(stderr=True), transient=True)
        return
    for done, path in enumerate(files):
        if done and done % _FILES_PER_LOG_LINE == 0:
            say(f"{done} of {len(files)} files")
        yield path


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
def export_command(
    results: str, run_id: str | None, output: Path | None, file_format: str | None
) -> ExitCode:
    """Write a run as upstream's CSV, dashboard v3 JSON or JUnit XML.

    Exits 3 if the run is incomplete.
    """
    from benchfleet.scheduler.cli.output.summary import report_completeness
    from benchfleet.scheduler.formats.export import export_text, write_file
    from benchfleet.scheduler.store.results import Results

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
