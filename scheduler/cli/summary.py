import click

from scheduler.cli.common import Command, format_option
from schemas.errors import ExitCode


@click.command("summary", cls=Command)
@click.argument("results")
@click.option("--run-id", help="Which run.  [default: the latest]")
@format_option()
def command(results: str, run_id: str | None, output_format: str) -> ExitCode:
    """Summarise a run: settings, models and failures.

    Exits 3 if the run is incomplete.
    """
    from scheduler.cli.output.completeness import report_completeness
    from scheduler.cli.output.summary import print_comparison, print_summary
    from scheduler.store.results import Results

    run, earlier = Results.open(results).run_and_earlier(run_id)
    rows = run.rows()
    if any(row.verdict for row in rows) and run.planned_cases():
        print_comparison(run, rows, output_format)
    else:
        print_summary(run, rows, earlier, output_format)
    return report_completeness(run, rows)
