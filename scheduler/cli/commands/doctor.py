import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas.errors import ExitCode


@click.command("doctor", cls=Command)
@click.option("--python", metavar="PATH", help="Examine this interpreter's torch.")
@format_option()
def doctor_command(python: str | None, output_format: str) -> ExitCode:
    """Say whether this machine is fit to measure on, and what to do if not.

    Exits 1 only for a fault that stops cases from running.
    """
    from dataclasses import asdict

    from benchfleet.scheduler.cli.output.progress import ProgressDisplay
    from benchfleet.scheduler.worker.doctor import examine

    with ProgressDisplay() as progress:
        findings = examine(python, progress.say)
    print_records([asdict(finding) for finding in findings], output_format)
    return ExitCode.FAILED if any(f.state == "fault" for f in findings) else ExitCode.OK
