from typing import TYPE_CHECKING

import click

from scheduler.cli.common import Command, format_option, say
from schemas.errors import ExitCode

if TYPE_CHECKING:
    from scheduler.store.run import Run
    from schemas.row import Row


@click.command("summary", cls=Command)
@click.argument("results")
@click.option("--run-id", help="Which run.  [default: the latest]")
@format_option
def command(results: str, run_id: str | None, output_format: str) -> ExitCode:
    """Summarise a run: settings, models and failures.

    Exits 3 if the run is incomplete.
    """
    from scheduler.cli.summary_output import print_comparison, print_summary
    from scheduler.store.results import Results

    run, earlier = Results.open(results).run_and_earlier(run_id)
    rows = run.rows()
    if any(row.verdict for row in rows) and run.planned_cases():
        print_comparison(run, rows, output_format)
    else:
        print_summary(run, rows, earlier, output_format)
    return report_completeness(run, rows)


def report_completeness(run: "Run", rows: "list[Row]") -> ExitCode:
    from scheduler.analysis.summary import describe_missing

    missing = run.missing_cases(rows)
    if not missing:
        return ExitCode.OK
    say(
        f"run {run.run_id} is incomplete: {len(missing)} of {len(run.plan.cases)} cases did not run"
    )
    for line in describe_missing(run, missing):
        say(f"  {line}")
    return ExitCode.INCOMPLETE
