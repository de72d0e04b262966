"""Names the cases that a run still lacks."""

from scheduler.analysis.summary import describe_missing
from scheduler.cli.common import say
from scheduler.store.run import Run
from schemas.errors import ExitCode
from schemas.row import Row


def report_completeness(run: Run, rows: list[Row]) -> ExitCode:
    missing = run.missing_cases(rows)
    if not missing:
        return ExitCode.OK
    say(
        f"run {run.run_id} is incomplete: {len(missing)} of {len(run.plan.cases)} cases did not run"
    )
    for line in describe_missing(run, missing):
        say(f"  {line}")
    return ExitCode.INCOMPLETE
