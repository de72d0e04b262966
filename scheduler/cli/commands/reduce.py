"""`reduce`: a stored fault or slowdown as a short script that needs only torch."""

import math
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchfleet.scheduler.cli.commands.common import Command
from benchfleet.scheduler.cli.flags.types import COUNT, SECONDS
from benchfleet.scheduler.cli.output.messages import say, warn
from benchfleet.scheduler.driver.interruption import Interruption
from benchfleet.schemas.errors import ExitCode, UserError

if TYPE_CHECKING:
    from benchfleet.scheduler.reducing.job import Reducing
    from benchfleet.scheduler.store.run import RunFolder
    from benchfleet.schemas.plan import Plan

# Further ones would mostly try drafts that an earlier one has made needless.
_MOST_WORKERS = 4


@click.command("reduce", cls=Command, ends_by_itself=True)
@click.argument("results")
@click.argument("name")
@click.option("--output", "-o", type=Path, default="bug.py", show_default=True, metavar="FILE.py")
@click.option("--budget", type=SECONDS, metavar="SECONDS", help="Then write the smallest so far.")
@click.option("--script-only", is_flag=True, help="Look for no guilty pass, and no setting.")
@click.option("--run-id", help="Which run.  [default: the latest]")
@click.option("--zoo", type=Path, metavar="DIR", help="Where the model's zoo is now.")
@click.option("--workers", type=COUNT, metavar="N", help="[default: as many as fit, up to 4]")
@click.option("--executor", type=click.Choice(["ray", "local"]), help="[default: local]")
@click.option("--address", metavar="HOST:PORT", help="Use this Ray cluster's workers; or auto.")
@click.pass_obj
def reduce_command(
    interrupted: Interruption, /, results: str, name: str, output: Path, **flags: Any
) -> ExitCode:
    """Cut a wrong answer, a compiler's error, a crash or a slowdown down to a short script.

    The script needs only torch, and exits 1 while the fault is there. A bug report goes to stdout.
    NAME is a model's name, or a case id or its start. Exits 3 if no script could be finished.
    """
    from benchfleet.scheduler.analysis.names import one_row, rows_named
    from benchfleet.scheduler.analysis.repro.case import case_to_redo
    from benchfleet.scheduler.reducing import output_file
    from benchfleet.scheduler.reducing.crew import CutShort
    from benchfleet.scheduler.reducing.job import Reducing
    from benchfleet.scheduler.reducing.subject import plan_of, why_not
    from benchfleet.scheduler.store.results import Results

    deadline = time.monotonic() + (flags["budget"] or math.inf)
    if flags["address"] and flags["executor"] == "local":
        raise UserError("--address names a Ray cluster, and --executor local uses none")
    output_file.check(output)
    run = Results.open(results).run(flags["run_id"])
    rows = rows_named(run.rows(), [name])
    row = one_row([one for one in rows if not why_not(one)] or rows, name)
    if cause := why_not(row):
        raise UserError(f"{row.case_id} cannot be reduced: {cause}")
    case = case_to_redo(run, row, flags["zoo"], warn)
    plan = plan_of(run, case, flags["zoo"])
    is_slowdown = plan.comparison and row.verdict == "regressed"
    job = Reducing(
        row, plan.comparison.rules.tolerance if plan.comparison and is_slowdown else case.tolerance
    )
    try:
        with suppress(CutShort):
            interrupted.wait_for(lambda: _reduce(job, plan, flags, deadline, interrupted))
    except UserError as error:
        if not job.best:
            raise
        warn(str(error))
    code = _hand_over(job, run, output)
    return ExitCode.INTERRUPTED if interrupted() else code


def _reduce(
    job: "Reducing", plan: "Plan", flags: dict[str, Any], deadline: float, interrupted: Interruption
) -> None:
    from benchfleet.scheduler.cli.output.progress import ProgressDisplay
    from benchfleet.scheduler.driver.driver import Driver
    from benchfleet.scheduler.driver.options import RunOptions
    from benchfleet.scheduler.driver.plan_source import GivenPlan
    from benchfleet.scheduler.reducing.crew import Crew
    from benchfleet.scheduler.worker.host import machine
    from benchfleet.scheduler.worker.messages import Assignment

    row, workers, threads = job.row, flags["workers"], job.row.threads or 1
    if not flags["address"]:
        threads = min(threads, cores := machine.processors().count)
        # Workers that timed side by side would disturb each other.
        if row.device == "cpu" and row.verdict != "regressed":
            workers = workers or min(_MOST_WORKERS, cores // threads)
    executor: Any = flags["executor"] or ("ray" if flags["address"] else "local")
    options = RunOptions(executor=executor, address=flags["address"], workers=workers)
    with ProgressDisplay() as progress, ExitStack() as held:
        progress.say(f"reducing {row.case_id}: {row.verdict_reason or row.headline}")
        driver = Driver(GivenPlan(plan), options, progress, interrupted)
        pool, ready = driver.lend_workers(threads, deadline, held)
        assignment = Assignment(plan.cases[0], plan.models[row.model], cases_waiting=1e-6)
        job.run(
            Crew(pool, ready, assignment, progress, interrupted, deadline), flags["script_only"]
        )


def _hand_over(job: "Reducing", run: "RunFolder", output: Path) -> ExitCode:
    from benchfleet.scheduler.reducing import output_file
    from benchfleet.scheduler.reducing.report import bug_report
    from benchfleet.scheduler.reducing.scripts import MOST_LINES
    from benchfleet.scheduler.store.reductions import keep_causes
    from benchfleet.schemas.masking import mask

    if not (job.search and job.best):
        say("cut short before any script had shown the fault, so nothing was written")
        return ExitCode.INCOMPLETE
    script = mask(job.search.script(job.best))
    # First, so that the script is not lost with a file that cannot be written.
    print(mask(bug_report(job, script)), flush=True)
    lines = output_file.write(output, script)
    if job.causes and job.row.verdict != "regressed":
        try:
            keep_causes(run, job.row, job.causes)
        except UserError as error:
            warn(f"`explain` will not show the cause: {error}")
    for work in job.left_undone:
        say(f"cut short: {work}")
    say(f"wrote {output}: {job.best.tried.operators} operator(s) in {lines} lines")
    if job.parts_of_the_user:
        say(
            f"it holds the source of {', '.join(job.parts_of_the_user)}: read it before you send it"
        )
    if not job.offered:
        warn("it showed the fault in a case process, but has not done so on its own")
    if lines > MOST_LINES:
        warn(f"it is longer than {MOST_LINES} lines")
    return ExitCode.OK if job.offered and lines <= MOST_LINES else ExitCode.INCOMPLETE
