"""`summary`, `query` and `merge`: the commands on stored runs."""

from collections import Counter
from itertools import chain

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.output.messages import say, warn
from benchfleet.scheduler.cli.output.tables import print_batches
from benchfleet.schemas.errors import ExitCode, IncompleteError, UserError


@click.command("summary", cls=Command)
@click.argument("results")
@click.option("--run-id", help="Which run.  [default: the latest]")
@format_option()
def summary_command(results: str, run_id: str | None, output_format: str) -> ExitCode:
    """Summarise a run: settings, models and failures.

    Exits 3 if the run is incomplete.
    """
    from benchfleet.scheduler.analysis.summary import is_comparison_run
    from benchfleet.scheduler.cli.output.summary import (
        print_comparison,
        print_summary,
        report_completeness,
    )
    from benchfleet.scheduler.store.results import Results

    run, earlier = Results.open(results).run_and_earlier(run_id)
    rows = run.rows()
    if is_comparison_run(run, rows):
        print_comparison(run, rows, output_format, run.planned_cases())
    else:
        print_summary(run, rows, earlier, output_format, run.planned_cases())
    return report_completeness(run, rows)


@click.command("query", cls=Command)
@click.argument("results")
@click.argument("sql")
@format_option()
def query_command(results: str, sql: str, output_format: str) -> None:
    """Run read-only DuckDB SQL on stored results.

    The view `results` has one line for each case of each run; `attempts` has retries too.
    """
    from benchfleet.scheduler.store.parquet import values
    from benchfleet.scheduler.store.results import Results
    from benchfleet.scheduler.store.sql import stream

    first = next(tables := stream(Results.open(results), sql))
    if repeated := [name for name, count in Counter(first.column_names).items() if count > 1]:
        raise UserError(f"the query has two columns called {repeated[0]}: rename one with AS")
    batches = ([*map(values, table.columns)] for table in chain([first], tables))
    try:
        print_batches(first.column_names, batches, output_format)
    except OverflowError as error:
        raise UserError("the answer has a date outside the years 1 to 9999: cast it") from error


@click.command("merge", cls=Command)
@click.argument("folders", nargs=-1, required=True, metavar="DIR...")
@click.option("--results", default="results", show_default=True, help="Where to put the run.")
@click.option("--run-id", help="Which run to take from each DIR.  [default: its latest]")
def merge_command(folders: tuple[str, ...], results: str, run_id: str | None) -> ExitCode:
    """Join the partitions of one run.

    Safe to repeat. Refuses plans that differ, and exits 3 naming whatever is missing.
    """
    from benchfleet.scheduler.cli.output.summary import report_completeness
    from benchfleet.scheduler.store.merge import merge, unlike_machines
    from benchfleet.scheduler.store.results import Results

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
        for message in unlike_machines(rows):
            warn(message)
        codes.append(report_completeness(run, rows))
    return max(codes)
