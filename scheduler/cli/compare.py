from typing import Any

import click

from scheduler.cli.common import Command, format_option
from scheduler.cli.flags.compare import RULE_OPTIONS, arm_options
from scheduler.cli.flags.run import run_flags, with_options
from schemas.errors import ExitCode


@click.command("compare", cls=Command)
@with_options(arm_options("baseline", "The baseline's"))
@with_options(arm_options("candidate", "The candidate's"))
@with_options(RULE_OPTIONS)
@run_flags
@format_option()
def command(output_format: str, **flags: Any) -> ExitCode:
    """Time a baseline and a candidate in turns, and give each case a verdict.

    The other flags are those of `run`, and hold for both. Exits 1 if a case regressed or broke.
    """
    from scheduler.cli.execution import execute
    from scheduler.cli.flags import run_request
    from scheduler.cli.flags.compare_request import comparison_from

    source = run_request.plan_source(flags, comparison_from(flags))
    return execute(source, run_request.order(flags), output_format)
