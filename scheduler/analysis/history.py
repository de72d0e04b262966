"""Series over time and their lasting shifts, as records."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import takewhile
from statistics import median

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.change_points import (
    FEWEST_RUNS,
    LASTING_RUNS,
    SMALLEST_SHIFT,
    Shift,
    find_shifts,
)
from benchfleet.scheduler.analysis.metrics import METRICS
from benchfleet.scheduler.analysis.series import Point, Series, date_of, read_series
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.identity import mismatches

MONTH_DAYS = 30


@dataclass(frozen=True)
class Trend:
    series: Series
    shifts: list[Shift]


def standing_first(shifts: Iterable[Record]) -> list[Record]:
    """Those that were undone come last. Otherwise the latest come first."""
    return sorted(shifts, key=lambda one: (bool(one["undone"]), -one["run"], -abs(one["change"])))


def describe_no_shift(trends: Sequence[Trend]) -> str:
    if all(sum(not p.suspect for p in t.series.points) < FEWEST_RUNS for t in trends):
        return f"Too few runs to tell a shift: it takes {FEWEST_RUNS} that are not suspect."
    return "No lasting shift."


class History:
    def __init__(self, runs: Sequence[RunFolder], metric: str) -> None:
        self._metric = METRICS[metric]
        self.runs = runs
        self.column = self._metric.columns[0]
        self.dates = [date_of(run) for run in self.runs]
        # Filled as series are read: the runs whose rows of `compare` were left out.
        self.left_out: set[str] = set()

    def series(self, models: Sequence[str] = (), suite: str | None = None) -> list[Series]:
        return read_series(self.runs, self._metric.columns, models, suite, self.left_out)

    def trend(self, series: Series, smallest: float = SMALLEST_SHIFT) -> Trend:
        """A suspect point is on the line, but is no evidence of a shift."""
        clean = [index for index, point in enumerate(series.points) if not point.suspect]
        shifts = find_shifts(series.values()[clean], smallest)
        return Trend(series, [replace(shift, index=clean[shift.index]) for shift in shifts])

    def left_out_warnings(self) -> list[str]:
        latest = ", ".join(sorted(self.left_out)[-3:])
        count = len(self.left_out)
        return [f"rows of `compare` are left out, from {count} run(s): {latest}"] if count else []

    def undated_warnings(self, trends: Sequence[Trend]) -> list[str]:
        runs = {point.run for trend in trends for point in trend.series.points}
        if count := sum(self.dates[run] is None for run in runs):
            return [f"{count} run(s) have no date; they come first, in the order of their import"]
        return []

    def overview_record(self, trend: Trend) -> Record:
        points = trend.series.points
        counts = {"runs": len(points), "shifts": len(trend.shifts)}
        return self._about(trend.series) | counts | {"latest": points[-1].value}

    def level_record(self, trend: Trend, days: int) -> Record | None:
        """Sets the level now against that `days` before the latest run, or else the first.

        Runs that have no dates are taken for one a day.
        """
        points = [point for point in trend.series.points if not point.suspect]
        if len(points) < 2:
            return None
        last, dates = len(self.runs) - 1, [self.dates[point.run] for point in points]
        ages = [float(last - point.run) for point in points]
        if all(dates) and (today := self.dates[last]):
            ages = [(today - date) / timedelta(days=1) for date in dates if date]
        then = min(max(0, sum(age >= days for age in ages) - 1), len(points) - 2)
        old = points[max(0, then + 1 - LASTING_RUNS) : then + 1]
        new = points[max(then + 1, len(points) - LASTING_RUNS) :]
        before, after = (median(point.value for point in some) for some in (old, new))
        is_better = (after > before) == self._metric.higher_is_better
        # A line that noise alone moved is neither, however it sorts.
        has_moved = abs(after / before - 1) >= SMALLEST_SHIFT and any(
            trend.series.points[shift.index].run > points[then].run for shift in trend.shifts
        )
        return self._about(trend.series) | {
            "verdict": ("improved" if is_better else "regressed") if has_moved else None,
            "change": after / before - 1,
            "then": before,
            "now": after,
            "run_then": self.runs[points[then].run].run_id,
            "date_then": self._date(points[then]),
        }

    def worst_first(self, levels: Iterable[Record | None]) -> list[Record]:
        sign = 1 if self._metric.higher_is_better else -1
        return sorted(filter(None, levels), key=lambda record: sign * record["change"])

    def point_records(self, trend: Trend) -> list[Record]:
        shifts = {shift.index: shift.after / shift.before - 1 for shift in trend.shifts}
        return [
            self._about(trend.series)
            | {"date": self._date(point), "run_id": self.runs[point.run].run_id}
            | {"torch_version": point.provenance.torch_version, "value": point.value}
            | {"models": point.models, "shift": shifts.get(index), "suspect": point.suspect or None}
            for index, point in enumerate(trend.series.points)
        ]

    def shift_records(self, trend: Trend) -> list[Record]:
        return [
            self._shift_record(trend.series, shift) | {"undone": self._undone(trend, shift)}
            for shift in trend.shifts
        ]

    def _undone(self, trend: Trend, shift: Shift) -> str | None:
        """Returns the run since which the line has been back, by more than half of the shift."""
        halfway, up = math.sqrt(shift.before * shift.after), shift.after > shift.before
        later = [one for one in trend.shifts if one.index > shift.index]
        back = [*takewhile(lambda one: (one.after > halfway) != up, reversed(later))]
        return self.runs[trend.series.points[back[-1].index].run].run_id if back else None

    def _shift_record(self, series: Series, shift: Shift) -> Record:
        last = next(point for point in series.points[shift.index - 1 :: -1] if not point.suspect)
        first = series.points[shift.index]
        better = (shift.after > shift.before) == self._metric.higher_is_better
        old, new = last.provenance, first.provenance
        notes = [
            mismatches(old, new) and "the model's source changed",
            old.harness != new.harness
            and f"measured by {old.harness or 'benchfleet'}, then {new.harness or 'benchfleet'}",
        ]
        return self._about(series) | {
            "verdict": "improved" if better else "regressed",
            "change": shift.after / shift.before - 1,
            "before": shift.before,
            "after": shift.after,
            "date": self._date(first),
            "run": first.run + 1,
            "run_before": self.runs[last.run].run_id,
            "run_after": self.runs[first.run].run_id,
            "torch_before": old.torch_version,
            "torch_after": new.torch_version,
            "note": "; ".join(note for note in notes if isinstance(note, str)) or None,
        }

    def _about(self, series: Series) -> Record:
        return {
            "scope": series.scope,
            "name": series.name,
            "setting": series.setting,
            "metric": self.column,
        }

    def _date(self, point: Point) -> str | None:
        date = self.dates[point.run]
        return f"{date:%Y-%m-%d %H:%M}".removesuffix(" 00:00") if date else None
