import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from scheduler.cli.common import Command, say, warn
from schemas.errors import ExitCode, IncompleteError, UserError

_FILES_PER_LOG_LINE = 200


@click.command("import", cls=Command)
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="FILE...")
@click.option("--results", default="results", show_default=True, help="Where to put the rows.")
@click.option(
    "--date",
    metavar="YYYY-MM-DD",
    help="When they were measured.  [default: from each file's path, else its content]",
)
def command(paths: tuple[Path, ...], results: str, date: str | None) -> ExitCode:
    """Store other tools' files, or folders of them, as runs.

    Reads upstream's CSVs and release summary, dashboard v3 JSON and pytest-benchmark JSON. Safe to
    repeat. Exits 2 if a file was refused, after importing the others.
    """
    from scheduler.formats.file_names import iso_date
    from scheduler.formats.importing import Importer, find_files
    from scheduler.store.results import Results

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
