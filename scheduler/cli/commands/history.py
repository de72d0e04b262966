from typing import TYPE_CHECKING, Any

import click

from benchfleet.scheduler.analysis import tables
from benchfleet.scheduler.analysis.metrics import METRICS
from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.output.messages import warn
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas.errors import IncompleteError, UserError, did_you_mean

if TYPE_CHECKING:
    from benchfleet.scheduler.analysis.history import History, Trend
    from benchfleet.scheduler.analysis.series import Series

_SPARK = "▁▂▃▄▅▆▇█"
_SPARK_RUNS = 30


@click.command("history", cls=Command)
@click.argument("results")
@click.option("--model", "models", multiple=True, metavar="NAME", help="Its cases, run by run.")
@click.option("--suite", metavar="NAME", help="Its geometric mean run by run, and its shifts.")
@click.option("--metric", type=click.Choice(list(METRICS)), default="latency", show_default=True)
@click.option(
    "--min-shift",
    type=click.FloatRange(0, 100),
    metavar="FRACTION",
    help="Ignore smaller shifts.  [default: 0.03]",
)
@click.option(
    "--days",
    type=click.IntRange(1),
    default=30,
    show_default=True,
    help="Set each level against that of so many days ago.",
)
@format_option()
def history_command(
    results: str,
    models: tuple[str, ...],
    suite: str | None,
    metric: str,
    min_shift: float | None,
    days: int,
    output_format: str,
) -> None:
    """Follow cases and suites over time, and find lasting shifts.

    A shift is a new level that holds for three runs or more.
    """
    from benchfleet.scheduler.analysis.change_points import SMALLEST_SHIFT
    from benchfleet.scheduler.analysis.history import History, describe_no_shift, standing_first
    from benchfleet.scheduler.store.results import Results

    history = History(Results.open(results).runs(), metric)
    smallest = SMALLEST_SHIFT if min_shift is None else min_shift
    trends = [history.trend(series, smallest) for series in _select(history, models, suite)]
    for warning in history.undated_warnings(trends):
        warn(warning)

    in_full = [t for t in trends if models or (suite and t.series.scope == "suite")]
    shifts = [record for trend in trends for record in history.shift_records(trend)]
    levels = history.worst_first(history.level_record(trend, days) for trend in trends)
    overview = [history.overview_record(trend) for trend in trends]
    if output_format in ("json", "csv"):
        points = [record for trend in in_full for record in history.point_records(trend)]
        sections = {"shift": shifts, "series": overview, "point": points, "level": levels}
        records = [{"section": k} | record for k, members in sections.items() for record in members]
        print_records(records, output_format)
        return
    for trend in in_full:
        title = f"{trend.series.name} {trend.series.setting}: {history.column}"
        columns = ["date", "run_id", "torch_version", "value", *["models"] * (not models), "shift"]
        columns += ["suspect"] * any(point.suspect for point in trend.series.points)
        print_records(_in_percent(history.point_records(trend)), output_format, columns, title)
    if not in_full:
        lines = [line | {"lately": _spark(t)} for line, t in zip(overview, trends, strict=True)]
        print_records(lines, output_format)
    if levels:
        title = f"{history.column} now, against up to {days} days ago"
        print_records(tables.printed_lines(tables.LEVELS, levels), output_format, title=title)
    if shifts:
        lines = tables.printed_lines(tables.SHIFTS, standing_first(shifts))
        print_records(lines, output_format, title=f"Shifts in {history.column}")
    else:
        print(describe_no_shift(trends))


def _select(history: "History", models: tuple[str, ...], suite: str | None) -> "list[Series]":
    found = history.series(models, suite)
    for warning in history.left_out_warnings():
        warn(warning)
    unknown = set(models) - {series.name for series in found}
    if not (every := history.series() if unknown or not found else found):
        raise IncompleteError(f"no run has measured {history.column}")
    if suite and not found:
        suites = {point.suite for series in every for point in series.points}
        if suite not in suites:
            raise UserError(f"no run is of suite '{suite}'; there is {', '.join(sorted(suites))}")
    if unknown:
        hint = did_you_mean(min(unknown), {one.name for one in every if one.scope == "case"})
        raise UserError(f"no run has {history.column} for '{min(unknown)}'{hint}")
    return found


def _in_percent(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [record | {"shift": record["shift"] and f"{record['shift']:+.1%}"} for record in records]


def _spark(trend: "Trend") -> str:
    values = trend.series.values()[-_SPARK_RUNS:]
    # At least a tenth of the level, so that noise looks flat.
    span = max(values.max() - values.min(), values.min() / 10)
    return "".join(_SPARK[round((v - values.min()) / span * (len(_SPARK) - 1))] for v in values)
