"""`run` and `compare`: the commands that measure."""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.flags.run import (
    ALLOW,
    RULE_OPTIONS,
    SOURCE_OPTIONS,
    arm_options,
    run_flags,
    shared_flags,
    with_options,
)
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.driver.interruption import Interruption
from benchfleet.schemas.errors import ExitCode, UserError

if TYPE_CHECKING:
    from benchfleet.scheduler.driver.plan_source import PlanSource
    from benchfleet.scheduler.driver.record import RunRecord
    from benchfleet.scheduler.plan.request import ComparisonRequest
    from benchfleet.schemas.row import Row

Show = Callable[["RunRecord", list["Row"]], None]


@click.command("run", cls=Command, ends_by_itself=True)
@run_flags
@with_options([ALLOW])
@click.option("--pdb", is_flag=True, help="Stop in the debugger where a case raises.")
@format_option()
@click.pass_obj
def run_command(
    interrupted: Interruption, /, output_format: str, pdb: bool, **flags: Any
) -> ExitCode:
    """Run a suite, or one partition of it, and store a row for every case.

    \b
      benchfleet run --zoo bench --training
      benchfleet run --only 'script:train.py --config small.yaml' --accuracy

    Flags override the suite. Exits 1 if a case failed, and 3 if rows are missing or nothing was
    measured.
    """
    if pdb:
        if sys.stdin is None:
            raise UserError("--pdb reads its commands from standard input, which is closed")
        # Any other format is for a program, and has stdout to itself.
        flags["pdb_output_fd"] = 1 if output_format == "table" else 2
    return _measure(flags, output_format, interrupted, comparing=False)


@click.command("compare", cls=Command, ends_by_itself=True)
@with_options(SOURCE_OPTIONS)
@with_options(arm_options("baseline", "The baseline's"))
@with_options(arm_options("candidate", "The candidate's"))
@with_options(RULE_OPTIONS)
@shared_flags
@format_option()
@click.pass_obj
def compare_command(interrupted: Interruption, /, output_format: str, **flags: Any) -> ExitCode:
    """Time a baseline and a candidate in turns, and give each case a verdict.

    \b
      benchfleet compare --against main --zoo bench --explain
      benchfleet compare --candidate-with torch==2.16.0 --zoo bench

    The other flags are those of `run`, and hold for both. Exits 1 if a case regressed, broke or
    differs, and 3 if one is inconclusive. With --accuracy, any change in the answers fails.
    """
    return _measure(flags, output_format, interrupted, comparing=True)


def _measure(
    flags: dict[str, Any], output_format: str, interrupted: Interruption, comparing: bool
) -> ExitCode:
    from benchfleet.scheduler.cli.flags.request import plan_source

    def show(record: "RunRecord", rows: list["Row"]) -> None:
        from benchfleet.scheduler.cli.output.summary import print_comparison, print_summary
        from benchfleet.scheduler.executors.ray.launcher import lasting
        from benchfleet.scheduler.formats.traces import write_traces
        from benchfleet.scheduler.formats.upstream import backed_unbacked

        if record.plan.comparison:
            print_comparison(record.run, rows, output_format)
        elif rows or output_format == "json":
            print_summary(record.run, rows, [], output_format)
        if flags["compare_backed_unbacked"]:
            for line in backed_unbacked.lines_for(rows):
                (print if output_format == "table" else say)(line)
        if name := flags["profiler_trace_name"]:
            for file in write_traces(record.run, rows, lasting(name)):
                say(f"trace: {file}")

    comparison = _comparison(flags, interrupted) if comparing else None
    # For a comparison, that flag is one of its rules.
    source = plan_source(flags | {"accuracy": False} if comparing else flags, comparison)
    if flags["allow"] and not (comparing or flags["compare_backed_unbacked"] or flags["plan"]):
        raise UserError("--allow is for the verdicts of `compare` and `gate`")
    return measure(source, flags, output_format, interrupted, show)


def _comparison(flags: dict[str, Any], interrupted: Interruption) -> "ComparisonRequest":
    from benchfleet.scheduler.cli.flags.arms import comparison_from
    from benchfleet.scheduler.cli.output.progress import ProgressDisplay

    # Nothing is stored yet, so a download or a build can simply be broken off.
    with ProgressDisplay() as progress, interrupted.raising():
        return comparison_from(flags, progress.say)


def measure(
    source: "PlanSource",
    flags: dict[str, Any],
    output_format: str,
    interrupted: Interruption,
    show: Show,
) -> ExitCode:
    from benchfleet.scheduler.cli.flags.request import run_options
    from benchfleet.scheduler.cli.output.progress import ProgressDisplay
    from benchfleet.scheduler.driver.driver import Driver

    progress = ProgressDisplay()
    # The live display would draw over the debugger's prompt.
    with nullcontext() if "pdb_output_fd" in flags else progress:
        record = Driver(source, run_options(flags), progress, interrupted).run()
    code = _report(record, output_format, show)
    if not interrupted():
        return code
    say("interrupted: --resume, with the same flags, runs what is missing")
    if interrupted.abandoned:
        _leave_at_once()
    return ExitCode.INTERRUPTED


def _report(record: "RunRecord", output_format: str, show: Show) -> ExitCode:
    from benchfleet.scheduler.executors.ray.launcher import how_to_fetch

    rows, csv_files = record.close(), record.write_output()
    show(record, rows)
    code, why = record.exit_code(rows)
    if why:
        say(why)
    for file in csv_files:
        say(f"CSV: {file}")
    location = record.run.folder.location
    if advice := how_to_fetch(location.rpartition("/")[0], socket.gethostname()):
        advice = f"\nThey are on {socket.gethostname()}; {advice}"
    (print if output_format == "table" else say)(f"Parquet results: {location}{advice or ''}")
    return code


def _leave_at_once() -> None:
    """It skips exit handlers, which would wait for whatever has not stopped."""
    import psutil

    from benchfleet.scheduler.worker.process.supervisor import kill_descendants

    sys.stdout.flush()
    kill_descendants(psutil.Process())
    os._exit(ExitCode.INTERRUPTED)
