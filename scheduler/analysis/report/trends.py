"""The lines of `history` that belong to a run's cases, and their shifts."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.history import (
    MONTH_DAYS,
    History,
    Trend,
    describe_no_shift,
    standing_first,
)
from benchfleet.scheduler.analysis.metrics import ALWAYS_JUDGED
from benchfleet.scheduler.analysis.report.cells import counted, joined, outcome_words, table, words
from benchfleet.scheduler.analysis.series import Series
from benchfleet.scheduler.analysis.tables import LEVELS, SHIFTS
from benchfleet.scheduler.store.run import RunFolder, readable
from benchfleet.schemas.identity import CONDITIONS, mismatches
from benchfleet.schemas.row import Row

TREND_RUNS = 200
# A case that failed may have stopped anywhere, so only what was asked of it says which line is its.
_NOT_ASKED = [column for column in CONDITIONS if column not in ("scale", "device")]


def trends(
    run: RunFolder, earlier: Sequence[RunFolder], rows: list[Row], verdicts: dict[str, str]
) -> Record:
    """`rows` has one for each case, even if it never ran. `verdicts` is by case id."""
    by_model: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_model[row.model].append(row)
    runs = [*_related(earlier, set(by_model)), run]
    generates = any(row.new_tokens for row in rows)
    histories = [History(runs, metric) for metric in (ALWAYS_JUDGED if generates else ["latency"])]
    found = [(history, *one) for history in histories for one in _trends_in(history, by_model)]
    found.sort(key=lambda one: -_largest_shift(one[1]))
    lines, shifts, levels = [], [], []
    for number, (history, trend, own) in enumerate(found):
        about = words(trend.series.name, trend.series.setting, *joined(map(outcome_words, own)))
        records = history.shift_records(trend)
        shifts += [r | {"words": [*about, r["verdict"]], "trend": number + 1} for r in records]
        if level := history.level_record(trend, MONTH_DAYS):
            levels.append(
                level
                | {
                    "words": words(level["name"], None, *about, level["verdict"]),
                    "trend": number + 1,
                }
            )
        judged = [verdicts[row.case_id] for row in own if row.case_id in verdicts]
        lines.append(_line(history, trend, records, own) | {"words": about + judged})
    first = histories[0]
    return {
        "runs": [other.run_id for other in runs],
        "dates": [date and f"{date:%Y-%m-%d %H:%M:%S}" for date in first.dates],
        "trends": lines,
        "levels": table(LEVELS, first.worst_first(levels)),
        "shifts": table(SHIFTS, standing_first(shifts)),
        "warnings": first.left_out_warnings() + first.undated_warnings([one[1] for one in found]),
    }


def _trends_in(history: History, by_model: dict[str, list[Row]]) -> list[tuple[Trend, list[Row]]]:
    last, every = len(history.runs) - 1, history.series()
    cases = [
        (series, own)
        for series in every
        if series.scope == "case" and (own := _rows_on(series, by_model[series.name], history))
    ]
    suites: list[tuple[Series, list[Row]]] = [
        (series, [])
        for series in every
        if series.scope == "suite" and any(_is_part_of(case, series) for case, _ in cases)
    ]
    return [(history.trend(one), own) for one, own in suites + cases if one.points[0].run < last]


def _related(earlier: Sequence[RunFolder], models: set[str]) -> list[RunFolder]:
    names = readable(reversed(earlier), lambda run: run.table(["model"])["model"].to_pylist())
    related = (run for run, its_models in names if not models.isdisjoint(its_models))
    return [*islice(related, TREND_RUNS - 1)][::-1]


def _rows_on(series: Series, rows: list[Row], history: History) -> list[Row]:
    """Returns the row that ends the line, or else those that would have, had they passed."""
    end = series.points[-1]
    alike = [r for r in rows if r.input_set == series.key.input_set and r.kind != "accuracy"]
    if end.run == len(history.runs) - 1:
        return [r for r in alike if r.status == "ok" and getattr(r, history.column) == end.value]
    return [r for r in alike if r.status != "ok" and not mismatches(series.key, r, _NOT_ASKED)]


def _is_part_of(case: Series, suite: Series) -> bool:
    return case.points[-1].suite == suite.name and not mismatches(case.key, suite.key)


def _largest_shift(trend: Trend) -> float:
    return max((abs(shift.after / shift.before - 1) for shift in trend.shifts), default=0)


def _line(history: History, trend: Trend, shifts: list[Record], own: list[Row]) -> Record:
    title = history.column.replace("_", " ")
    series, points = trend.series, trend.series.points
    name = f"geomean of {series.name}" if series.scope == "suite" else series.name
    notes = [f"{counted(len(shifts), 'lasting shift')}." if shifts else describe_no_shift([trend])]
    if points[-1].run != len(history.runs) - 1:
        statuses = ", ".join(sorted({row.status for row in own}))
        notes.append("This run has no figure for it" + (f": {statuses}." if statuses else "."))
    return {
        "label": f"{name}: {series.setting}" + f", {title}" * (history.column != "latency_ms"),
        "title": title,
        "notes": notes,
        "runs": [point.run for point in points],
        "values": [float(f"{point.value:.5g}") for point in points],
        "doubts": {index: point.doubts for index, point in enumerate(points) if point.doubts},
        "shifts": [
            {"index": shift.index, "verdict": record["verdict"], "change": record["change"]}
            for shift, record in zip(trend.shifts, shifts, strict=True)
        ],
    }
