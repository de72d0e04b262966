"""`prune`: bounds a results folder."""

from contextlib import nullcontext
from typing import TYPE_CHECKING

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.flags.run import with_options
from benchfleet.scheduler.cli.flags.types import NumberRange, list_option
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas.errors import UserError

if TYPE_CHECKING:
    from benchfleet.scheduler.store.pruning import Droppable

_HOW = "--drop logs,traces,runs says what, and --older-than DAYS or --keep-last N of which runs"
_DROP = list_option(
    "--drop",
    item=click.Choice(["logs", "traces", "runs"]),
    metavar="logs,traces,runs",
    help="What to drop. Traces include torch's debugging output.",
)


@click.command("prune", cls=Command)
@click.argument("results")
@with_options([_DROP])
@click.option("--older-than", type=NumberRange(min=0), metavar="DAYS", help="Of runs this old.")
@click.option(
    "--keep-last", type=click.IntRange(min=0), metavar="N", help="Spare these.  [default: 1]"
)
@click.option("--yes", is_flag=True, help="Really drop it.")
@format_option()
def prune_command(
    results: str,
    drop: "tuple[Droppable, ...]",
    older_than: float | None,
    keep_last: int | None,
    yes: bool,
    output_format: str,
) -> None:
    """Show what old logs, traces or runs would be dropped; with --yes, drop them.

    Live runs, accepted baselines and files of your own always stay.
    """
    from benchfleet.scheduler.store.pruning import PruneRules, remove, survey
    from benchfleet.scheduler.store.results import Results

    chooses_runs = older_than is not None or keep_last is not None
    if (yes or drop or chooses_runs) and not (drop and chooses_runs):
        raise UserError(f"say both what to drop and from which runs: {_HOW}")
    store = Results.open(results)
    rules = PruneRules(drop, 1 if keep_last is None else keep_last, older_than)
    is_one_run = any(run.folder is store.folder for run in store.runs_in_any_order())
    # So that no invocation joins a run between our looking at it and its going.
    with store.folder.locked() if yes and not is_one_run else nullcontext():
        runs = survey(store, rules)
        records = [
            {
                "run_id": one.run.run_id,
                "age_days": one.age_days,
                "log_bytes": sum(one.logs.values()),
                "trace_bytes": sum(one.traces.values()),
                "other_bytes": sum(one.rest.values()),
                "drop_files": len(one.dropped(drop)),
                "drop_bytes": sum(one.dropped(drop).values()),
                "kept": one.kept,
            }
            for one in runs
        ]
        print_records(records, output_format)
        sizes = [size for one in runs for size in one.dropped(drop).values()]
        for one in runs if yes else ():
            remove(one, drop)
    amount = f"{len(sizes)} file(s), {sum(sizes) / 1e6:.1f} MB"
    if not runs:
        say(store.describe_emptiness())
    elif not drop:
        say(f"nothing was dropped: {_HOW}")
    else:
        say(f"dropped {amount}" if yes else f"nothing was dropped: --yes drops {amount}")
