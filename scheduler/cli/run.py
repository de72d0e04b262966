from typing import Any

import click

from scheduler.cli.common import Command, format_option
from scheduler.cli.flags.run import run_flags
from schemas.errors import ExitCode


@click.command("run", cls=Command)
@run_flags
@format_option()
def command(output_format: str, **flags: Any) -> ExitCode:
    """Run a suite, or one partition of it, and store a row for every case.

    Flags override the suite. Exits 1 if a case failed, and 3 if rows are missing or nothing was
    measured.
    """
    from scheduler.cli.execution import execute
    from scheduler.cli.flags import run_request

    return execute(run_request.plan_source(flags), run_request.order(flags), output_format)
