import json
from pathlib import Path
from typing import Any

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.flags.run import run_flags
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas.errors import IncompleteError, UserError


@click.command("plan", cls=Command)
@run_flags
@click.option("--save", metavar="FILE", help="Write a plan file, for shards to `run --plan`.")
@format_option("github-matrix")
def plan_command(output_format: str, save: str | None, **flags: Any) -> None:
    """Show how `run` would split the work; run nothing."""
    from benchfleet.scheduler.cli.flags.request import plan_source

    plan = plan_source(flags).plan(default_partitions=1)
    if save:
        from benchfleet.scheduler.formats.text.text_file import write_text
        from benchfleet.scheduler.store.run import encode_plan

        try:
            write_text(Path(save), encode_plan(plan).decode())
        except IncompleteError as error:
            raise UserError(str(error)) from error

    shown = [p for p in plan.partitions if flags["partition_id"] in (None, p.partition_id)]
    records = [partition.model_dump() for partition in shown]
    if output_format == "json":
        print(json.dumps({"fingerprint": plan.fingerprint, "partitions": records}, indent=2))
    elif output_format == "github-matrix":
        total = len(plan.partitions)
        jobs = [
            {"partition_id": p.partition_id, "total_partitions": total} for p in shown if p.models
        ]
        print(json.dumps({"include": jobs}))
    else:
        print_records(records, output_format, ["partition_id", "estimated_s", "models"])
        say(f"plan {plan.fingerprint}: {len(plan.cases)} case(s) of {len(plan.models)} model(s)")
