from typing import TYPE_CHECKING, Any

import click

from scheduler.cli.common import Command, format_option, say
from scheduler.cli.tables import print_records
from schemas.errors import ExitCode

if TYPE_CHECKING:
    from scheduler.analysis.summary import Summary
    from scheduler.store.run import Run
    from schemas.row import Row


@click.command("summary", cls=Command)
@click.argument("results")
@click.option("--run-id", help="Which run.  [default: the latest]")
@format_option
def command(results: str, run_id: str | None, output_format: str) -> ExitCode:
    """Summarise a run: settings, models and failures.

    Exits 3 if the run is incomplete.
    """
    from scheduler.analysis.summary import summarise
    from scheduler.store.results import Results

    run = Results.open(results).run(run_id)
    rows = run.rows()
    print_summary(summarise(run, rows), run.run_id, output_format)
    return report_completeness(run, rows)


def report_completeness(run: "Run", rows: "list[Row]") -> ExitCode:
    from scheduler.analysis.summary import describe_missing

    missing = run.missing_cases(rows)
    if not missing:
        return ExitCode.OK
    say(
        f"run {run.run_id} is incomplete: {len(missing)} of {len(run.plan.cases)} cases did not run"
    )
    for line in describe_missing(run, missing):
        say(f"  {line}")
    return ExitCode.INCOMPLETE


def print_summary(summary: "Summary", run_id: str, output_format: str) -> None:
    if output_format in ("json", "csv"):
        sections = {
            "setting": summary.settings,
            "model": summary.models,
            "failure": summary.failures,
        }
        records = [
            {"section": section, "run_id": run_id} | record
            for section, members in sections.items()
            for record in members
        ]
        print_records(records, output_format)
        return

    print_records([*map(_setting_line, summary.settings)], output_format, title=f"Run {run_id}")
    for setting in summary.settings:
        lines = [_model_line(m) for m in summary.models if m["setting"] == setting["setting"]]
        measured = [key for key in lines[0] if any(line[key] is not None for line in lines)]
        print_records(lines, output_format, measured, title=setting["setting"])
    if suspect := [model for model in summary.models if model["suspect"]]:
        print_records(suspect, output_format, ["model", "setting", "suspect"], title="Suspect")
    if summary.failures:
        # The rest of a reason is the log's tail, which the row and the log file keep.
        lines = [f | {"reason": f["reason"].partition("\n")[0]} for f in summary.failures]
        columns = ["model", "setting", "status", "reason"]
        print_records(lines, output_format, columns, title="Failed, skipped or not run")


def _setting_line(record: dict[str, Any]) -> dict[str, Any]:
    speedup, expected = record["geomean_speedup"], record["cases"] - record["skipped"]
    return {
        "setting": record["setting"],
        "pass rate": f"{record['pass_rate']:.0%} ({record['passed']}/{expected})"
        if expected
        else None,
        "geomean speedup": speedup and f"{speedup:.2f}x ({record['speedup_models']} models)",
        "median cold start s": record["median_cold_start_s"],
        "max memory MB": _megabytes(record["max_peak_memory_bytes"]),
    }


def _model_line(record: dict[str, Any]) -> dict[str, Any]:
    speedup, low, high = record["speedup"], record["speedup_low"], record["speedup_high"]
    interval = f" ±{(high - low) / 2 / speedup:.1%}" if low else ""
    return {
        "model": record["model"],
        "status": record["status"] + (" (suspect)" if record["suspect"] else ""),
        "batch": record["batch_size"],
        "speedup": speedup and f"{speedup:.2f}x{interval}",
        "step ms": record["latency_ms"],
        "eager ms": record["eager_latency_ms"],
        "cold s": record["cold_start_s"],
        "warm s": record["warm_start_s"],
        "memory MB": _megabytes(record["peak_memory_bytes"]),
    }


def _megabytes(size: int | None) -> float | None:
    return None if size is None else size / 1e6
