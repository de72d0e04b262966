"""`status` and `logs`: a run that is live or over."""

from typing import TYPE_CHECKING

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.cli.output.tables import filled_columns, print_records
from benchfleet.schemas.errors import ExitCode
from benchfleet.schemas.masking import mask
from benchfleet.schemas.status import FAILURES
from benchfleet.schemas.text import printable, without_colours, without_controls

if TYPE_CHECKING:
    from benchfleet.scheduler.analysis.status import CaseState
    from benchfleet.scheduler.store.run import RunFolder


@click.command("status", cls=Command)
@click.argument("results")
@click.option("--run-id", help="Which run.  [default: the latest]")
@format_option()
def status_command(results: str, run_id: str | None, output_format: str) -> ExitCode:
    """Show how far a run has come, and what each worker is doing.

    Exits 3 if no driver is at work and rows are missing.
    """
    from benchfleet.scheduler.analysis.status import run_state
    from benchfleet.scheduler.store.results import Results

    state = run_state(run := Results.open(results).run(run_id))
    whole, cases = state.record(), [case.record() for case in state.cases]
    if output_format in ("json", "csv"):
        sections = [("run", whole), *(("case", case) for case in cases)]
        print_records(
            [{"section": name, "run_id": run.run_id} | one for name, one in sections], output_format
        )
    else:
        print_records([whole], output_format, title=f"Run {run.run_id}")
        for title, states in {"Running": ["running"], "Lost": ["lost"], "Failed": FAILURES}.items():
            if shown := [case for case in cases if case["state"] in states]:
                print_records(shown, output_format, filled_columns(shown), title)
    for driver in state.drivers:
        if (how := driver.driver_state()) != "running":
            what = "died" if how == "died" else "is dead, suspended or cut off"
            say(
                f"a driver {what}: it last wrote at {driver.at:%Y-%m-%d %H:%M:%S} UTC. "
                "--resume runs what is missing"
            )
    return ExitCode.OK if state.state in ("running", "finished") else ExitCode.INCOMPLETE


@click.command("logs", cls=Command)
@click.argument("results")
@click.argument("name")
@click.option("--run-id", help="Which run.  [default: the latest]")
def logs_command(results: str, name: str, run_id: str | None) -> ExitCode:
    """Print what a case printed.

    NAME is a model's name, or a case id or its start. Exits 3 if a log is gone, or yet to come.
    """
    from benchfleet.scheduler.analysis.names import rows_named
    from benchfleet.scheduler.analysis.status import run_state
    from benchfleet.scheduler.store.results import Results

    run = Results.open(results).run(run_id)
    cases = {case.row.case_id: case for case in run_state(run).cases}
    rows, code = rows_named([case.row for case in cases.values()], [name]), ExitCode.OK
    for row in rows:
        text, remark = _log_of(run, case := cases[row.case_id])
        if len(rows) > 1:
            print(f"==> {printable(row.case_id)}: {case.state} <==", flush=True)
        if text:
            lines = without_colours(text).replace("\r\n", "\n").replace("\r", "\n")
            print(without_controls(lines).removesuffix("\n"), flush=True)
        if remark:
            say(f"{row.case_id} {remark}")
        if text is None:
            code = ExitCode.INCOMPLETE
    return code


def _log_of(run: "RunFolder", case: "CaseState") -> tuple[str | None, str | None]:
    """Returns the log's text if it can be had, and anything else that the reader should know."""
    from benchfleet.scheduler.store.run import ImportedRun

    if case.underway:
        where = f"{case.state} in {case.underway.phase}"
        return mask(case.underway.log_tail), f"is {where}, so only its last few lines are stored"
    if case.state in ("waiting", "not_run"):
        return None, "has not run"
    if isinstance(run, ImportedRun):
        return None, f"was copied from {run.origin.source}, without a log"
    if case.row.log_path is None:
        headline = case.row.headline
        return "", f"printed nothing, and is {case.state}" + (headline and f": {headline}")
    text = run.log(case.row)
    return (text, None) if text else (None, "had a log, which has been pruned or deleted")
