import socket
from typing import Any

import click

from scheduler.cli.common import Command, format_option, say
from scheduler.cli.run_flags import run_flags
from scheduler.cli.summary import print_summary
from schemas.errors import ExitCode


@click.command("run", cls=Command)
@run_flags
@format_option
def command(output_format: str, **flags: Any) -> ExitCode:
    """Run a suite, or one partition of it, and store a row for every case.

    Flags override the suite. Exits 1 if a case failed, and 3 if rows are missing or nothing was
    measured.
    """
    from scheduler.cli import run_request

    source, order = run_request.plan_source(flags), run_request.order(flags)

    from scheduler.analysis.summary import summarise
    from scheduler.cli.progress import ProgressDisplay
    from scheduler.cluster.whereabouts import how_to_fetch
    from scheduler.running.driver import drive
    from scheduler.running.interruption import Interruption

    with Interruption() as interrupted:
        with ProgressDisplay() as progress:
            ledger = drive(source, order, progress, interrupted)
        rows = ledger.close()
        csv_files = ledger.write_output()

    if rows or output_format == "json":
        print_summary(summarise(ledger.run, rows), ledger.run.run_id, output_format)
    code, why = ledger.verdict(rows)
    if why:
        say(why)
    for file in csv_files:
        say(f"CSV: {file}")
    location = ledger.run.folder.location
    if advice := how_to_fetch(location.rpartition("/")[0], socket.gethostname()):
        advice = f"\nThey are on {socket.gethostname()}; {advice}"
    (print if output_format == "table" else say)(f"Parquet results: {location}{advice or ''}")
    return ExitCode.INTERRUPTED if interrupted() else code
