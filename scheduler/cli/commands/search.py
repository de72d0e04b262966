"""`search-batch-size`: finds the best batch size for a device, and can write it into metadata."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.commands.run import measure
from benchfleet.scheduler.cli.flags.run import run_flags
from benchfleet.scheduler.cli.flags.types import COUNT
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.driver.interruption import Interruption
from benchfleet.schemas.errors import ExitCode, UserError
from benchfleet.schemas.setting import Method

if TYPE_CHECKING:
    from benchfleet.scheduler.analysis import Record
    from benchfleet.scheduler.driver.record import RunRecord
    from benchfleet.schemas.case import Model
    from benchfleet.schemas.plan import Plan
    from benchfleet.schemas.row import Row

_REFUSED = {
    "accuracy": "it times each size",
    "batch_size": "it finds that itself, up to --max-batch-size",
    "plan": "give it the plan's own flags",
}
_BAR_WIDTH = 30
_MARKS = ("best", "largest", "in_use")


@click.command("search-batch-size", cls=Command, ends_by_itself=True)
@run_flags
@click.option(
    "--max-batch-size",
    type=COUNT,
    metavar="N",
    help=f"Try none larger.  [default: {Method.max_batch_size}]",
)
@click.option("--write", is_flag=True, help="Put a size that is shown better into metadata.yaml.")
@format_option()
@click.pass_obj
def search_batch_size_command(
    interrupted: Interruption, /, output_format: str, write: bool, **flags: Any
) -> ExitCode:
    """Find the largest batch size that fits with headroom, and the best: the smallest whose
    throughput is within 5% of the highest.

    The other flags are those of `run`. Each size is tried in a fresh process.
    """
    from benchfleet.scheduler.cli.flags.request import plan_source

    for name, why in _REFUSED.items():
        if flags[name]:
            raise UserError(f"search-batch-size takes no --{name.replace('_', '-')}: {why}")
    source = plan_source(flags | {"batch_search": True, "write": write})
    if any(setting.parallel for setting in source.settings):
        raise UserError("search-batch-size works on one device, and a size holds for each rank")
    if write:
        _check_writable(source.plan(1))

    def show(record: "RunRecord", rows: list["Row"]) -> None:
        _print(record, rows, output_format)
        for row in rows if write and not interrupted() else ():
            if row.status == "ok":
                _write(record.plan.models[row.model], row)

    return measure(source, flags, output_format, interrupted, show)


def _check_writable(plan: "Plan") -> None:
    """It is checked before the search, which may take hours."""
    for model in plan.models.values():
        if model.shared_folder and model.metadata.workload == "step":
            raise UserError(f"--write: {model.name} has no folder of its own for a metadata.yaml")
    if any(setting.scale != "full" for setting in plan.settings):
        raise UserError("--write: a size in metadata is for the full scale")
    counts = Counter((case.model, case.setting.mode, case.setting.device) for case in plan.cases)
    (name, mode, _), count = counts.most_common(1)[0]
    if count > 1:
        raise UserError(
            f"--write: {name} has {count} cases for {mode}, and metadata holds one size: "
            "choose one setting"
        )


def _write(model: "Model", row: "Row") -> None:
    from benchfleet.model_zoo.folders import METADATA_FILE, folder_of
    from benchfleet.model_zoo.metadata_edit import with_batch_size
    from benchfleet.scheduler.formats.text.text_file import TextFile, read_text
    from benchfleet.scheduler.store.updating import updating_file

    assert row.device_name and row.mode and row.batch_size
    path, size = Path(folder_of(model), METADATA_FILE), row.batch_size
    about = f"{path}: {row.mode} on {row.device_name}"
    if (in_use := next((one for one in _trials(row) if one.get("in_use")), None)) is None:
        say(f"{about} is left as it was: an earlier release ran this search, so repeat it")
        return
    old, outcome = in_use["batch_size"], in_use["outcome"]
    if old == size:
        why = "as before"
    elif in_use["gain"]:
        why = f"was {old}; it takes {in_use['gain']:.0%} more samples a second"
    elif outcome not in ("fits", "not tried"):
        why = f"was {old}, which does not fit: {outcome}"
    else:
        why = f"{size} was not shown to be faster" if outcome == "fits" else "it was not tried"
        say(f"{about} keeps batch size {old}: {why}")
        return
    with updating_file(path):
        file = read_text(path) if path.exists() else TextFile(path, "")
        file.replace(with_batch_size(path, file.text, row.device_name, row.mode, size))
    say(f"{about} now has batch size {size} ({why})")


def _trials(row: "Row") -> list["Record"]:
    """A case that tried no size has one line, which says why."""
    about = row.model_dump(include={"model", "mode", "device_name", "case_id"})
    trials = json.loads(row.batch_size_trials or "[]")
    if row.status != "ok" and not any(one["outcome"] == row.status for one in trials):
        reason = row.headline
        trials.append({"batch_size": None, "outcome": row.status, "reason": reason})
    found = row.status == "ok"
    return [
        about
        | trial
        | {"best": found and trial["batch_size"] == row.batch_size}
        | {"largest": found and trial["batch_size"] == row.largest_batch_size}
        for trial in trials
    ]


def _print(record: "RunRecord", rows: list["Row"], output_format: str) -> None:
    from benchfleet.scheduler.analysis.tables import TRIALS, printed_lines
    from benchfleet.scheduler.cli.output.tables import print_records
    from benchfleet.schemas.identity import setting_label

    if output_format in ("json", "csv"):
        print_records([trial for row in rows for trial in _trials(row)], output_format)
        return
    for row in rows:
        trials = _trials(row)
        highest = max(trial.get("throughput_per_s") or 0 for trial in trials) if trials else 0
        for trial in trials:
            if throughput := trial.get("throughput_per_s"):
                trial["curve"] = "#" * max(1, round(_BAR_WIDTH * throughput / highest))
            trial["found"] = ", ".join(w.replace("_", " ") for w in _MARKS if trial.get(w)) or None
        title = f"{row.model}: {setting_label(row)} on {row.device_name}"
        print_records(printed_lines(TRIALS, trials), output_format, title=title)
        if row.largest_batch_size == record.plan.method.max_batch_size:
            say(f"{row.model}: --max-batch-size ended the search, so a larger size may fit")
