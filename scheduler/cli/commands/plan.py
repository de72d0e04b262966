import json
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.flags.run import run_flags
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas.errors import IncompleteError, UserError
from benchfleet.schemas.masking import mask

if TYPE_CHECKING:
    from benchfleet.schemas.plan import Plan


@click.command("plan", cls=Command)
@run_flags
@click.option("--save", metavar="FILE", help="Write a plan file, for shards to `run --plan`.")
@format_option("github-matrix")
def plan_command(output_format: str, save: str | None, **flags: Any) -> None:
    """List the cases, say which cannot run, and show how `run` would split them."""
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
    cases = _cases(plan, [part.partition_id for part in shown])
    if output_format == "json":
        print(
            json.dumps(
                {"fingerprint": plan.fingerprint, "partitions": records, "cases": cases}, indent=2
            )
        )
    elif output_format == "github-matrix":
        total = len(plan.partitions)
        jobs = [
            {"partition_id": p.partition_id, "total_partitions": total} for p in shown if p.models
        ]
        print(json.dumps({"include": jobs}))
    else:
        print_records(records, output_format, ["partition_id", "estimated_s", "models"])
        refused = [case for case in cases if case["cannot_run"]]
        if output_format == "csv":
            for case in refused:
                say(f"{case['case_id']} cannot run: {case['cannot_run']}")
        else:
            columns = ["model", "setting", "partition_id", *["cannot_run"] * bool(refused)]
            print_records(cases, output_format, columns, title="Cases")
        counts = f"{len(plan.cases)} case(s) of {len(plan.models)} model(s)"
        say(
            f"plan {plan.fingerprint}: {counts}"
            + f", and {len(refused)} cannot run" * bool(refused)
        )


def _cases(plan: "Plan", partition_ids: list[int]) -> list[dict[str, Any]]:
    """For a comparison, it is the candidate that must be able to run."""
    from benchfleet.scheduler.resolving import why_never
    from benchfleet.schemas.comparison import Arm
    from benchfleet.schemas.identity import setting_label

    arm, records = plan.comparison.candidate if plan.comparison else Arm(), []
    for case in plan.cases_in(partition_ids):
        model, setting = plan.models[case.model], arm.setting_from(case.setting)
        failure = why_never(arm.model_from(model) or model, setting, plan.method, plan.no_skip)
        label = setting_label(SimpleNamespace(**setting.columns(None)))
        size = f"batch={setting.batch_size}" if setting.batch_size else None
        records.append(
            {
                "case_id": case.case_id,
                "model": case.model,
                "setting": mask(" ".join(filter(None, [label, setting.input_set, size]))),
                "partition_id": plan.partition_of[case.model],
                "cannot_run": failure and failure.message,
            }
        )
    return records
