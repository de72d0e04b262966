"""The verdict on one figure of one case."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from benchfleet.scheduler.analysis.gate import bands
from benchfleet.scheduler.analysis.gate.bands import Band
from benchfleet.scheduler.analysis.gate.baseline import BaselineRows
from benchfleet.scheduler.analysis.gate.levels import Course, Fleet
from benchfleet.scheduler.analysis.gate.machine import Machine, is_unchanged
from benchfleet.scheduler.analysis.gate.outcome import Finding
from benchfleet.scheduler.analysis.gate.sides import AnyRun, Entry
from benchfleet.scheduler.analysis.metrics import METRICS, Metric
from benchfleet.scheduler.formats.foreign import TARGET
from benchfleet.schemas.doubts import ACCURACY, STARTS, doubts_on, sentences

_measurement = attrgetter("finished_at", "suspect", "latency_ms", "speedup")
_UNCHANGED = "its code, inputs and environment are the same"


@dataclass(slots=True)
class _CaseFigure:
    """`earlier` has the rows that can be trusted for it, oldest first."""

    metric: Metric
    column: str
    actual: Entry
    earlier: list[tuple[AnyRun, Entry]]
    course: Course | None = None


class FigureJudge:
    """It takes all the cases of a run at once, since they share one chance of a false alarm."""

    def __init__(
        self,
        cases: Sequence[tuple[Entry, BaselineRows]],
        metrics: Sequence[Metric],
        threshold: float | None,
        each_alone: bool,
    ) -> None:
        self._threshold, self._machine = threshold, Machine([actual for actual, _ in cases])
        self._figures = {actual.case_id: self._of(actual, rows, metrics) for actual, rows in cases}
        courses: dict[str, dict[Course, float]] = defaultdict(dict)
        for figure in (one for figures in self._figures.values() for one in figures):
            if isinstance(figure, _CaseFigure) and figure.course:
                courses[figure.column][figure.course] = math.log(_usual_band(figure).high)
        judged = sum(map(len, courses.values()))
        self._fleets = {name: Fleet(some, judged, each_alone) for name, some in courses.items()}

    def findings(self, actual: Entry) -> list[Finding]:
        figures = self._figures[actual.case_id]
        return [self._judge(one) if isinstance(one, _CaseFigure) else one for one in figures]

    def _of(
        self, actual: Entry, rows: BaselineRows, metrics: Sequence[Metric]
    ) -> list[_CaseFigure | Finding]:
        if actual.status != "ok" or actual.kind == "accuracy":
            return []
        found = [one for metric in metrics if (one := self._figure(metric, actual, rows))]
        # A target file, or an old CSV, has speedups and nothing else.
        return found or [*filter(None, [self._figure(METRICS["speedup"], actual, rows)])]

    def _figure(
        self, metric: Metric, actual: Entry, rows: BaselineRows
    ) -> _CaseFigure | Finding | None:
        if not any(getattr(actual, column) for column in metric.columns):
            return None
        counted = rows.entries[: rows.since_accepted]
        if (latest := next((one for one in counted if one.status == "ok"), None)) is None:
            return None
        shared = (c for c in metric.columns if getattr(actual, c) and getattr(latest, c))
        if (column := next(shared, None)) is None:
            return None
        if column in STARTS:
            # A lane compiles on its share of the cores.
            alike = [(one.lanes or 1) == (actual.lanes or 1) for one in rows.entries]
            if not any(alike):
                lanes = f"lanes was {latest.lanes or 1}, is {actual.lanes or 1}"
                reason = f"the cold starts had unlike numbers of cores: {lanes}"
                figures = getattr(latest, column), getattr(actual, column)
                return Finding("incomparable", reason, column, *figures)
            rows = rows.only(alike)
        earlier, before_accepted = _trusted(rows, column, actual)
        if not earlier:
            return None
        figure, latest = _CaseFigure(metric, column, actual, earlier), earlier[-1][1]
        has_own_rule = self._threshold is not None or latest.harness == TARGET
        if len(earlier) > 1 and not has_own_rule:
            sign = -1 if metric.higher_is_better else 1
            entries = [*(entry for _, entry in earlier), actual]
            logs = [sign * math.log(getattr(entry, column)) for entry in entries]
            figure.course = Course(logs, [*(run for run, _ in earlier), None], before_accepted)
        return figure

    def _judge(self, figure: _CaseFigure) -> Finding:
        column, actual = figure.column, figure.actual
        finding = self._by_course(figure) if figure.course else self._by_band(figure)
        assert finding.against and finding.expected and finding.actual
        expected = finding.against[1]
        if (actual.suspect or expected.suspect) and (doubt := doubt_of(column, actual, expected)):
            return replace(finding, verdict="inconclusive", reason=doubt, is_doubtful=True)
        ratio = finding.ratios[column] = finding.actual / finding.expected
        if finding.verdict == "pass":
            return finding
        assert finding.band
        finding.reason = f"{column} moved {ratio - 1:+.1%}, beyond {finding.band.basis}"
        finding.is_doubtful = figure.metric.is_timed
        if self._threshold is None and figure.metric.is_timed and expected.harness != TARGET:
            self._allow_for_the_machine(finding, figure, expected)
        return finding

    def _by_band(self, figure: _CaseFigure) -> Finding:
        expected, band = figure.earlier[-1][1], _usual_band(figure)
        if expected.harness == TARGET:
            shortfall = bands.TARGET_THRESHOLD if self._threshold is None else self._threshold
            band = bands.fixed(shortfall, "its target")._replace(high=math.inf)
        elif self._threshold is not None:
            band = bands.fixed(self._threshold, "--threshold")
        old, new = getattr(expected, figure.column), getattr(figure.actual, figure.column)
        verdict = band.verdict(new / old if figure.metric.higher_is_better else old / new)
        return Finding(verdict, None, figure.column, old, new, band, {}, True, figure.earlier[-1])

    def _by_course(self, figure: _CaseFigure) -> Finding:
        assert figure.course
        standing = self._fleets[figure.column].standing(figure.course)
        level = math.exp(standing.level * (-1 if figure.metric.higher_is_better else 1))
        basis = f"the noise of {len(figure.earlier)} runs"
        high = math.exp(standing.width)
        band = Band(1 / high, high, basis if standing.is_from_noise else bands.DEFAULT_BASIS)
        figures = float(f"{level:.12g}"), getattr(figure.actual, figure.column)
        finding = Finding("pass", None, figure.column, *figures, band, compared=True)
        finding.against = figure.earlier[standing.reference]
        if standing.side:
            finding.verdict = "regressed" if standing.side > 0 else "improved"
            finding.since = next((run for run, _ in figure.earlier[standing.since :]), None)
        elif standing.may_be_a_spike:
            finding.is_doubtful = True
            finding.reason = (
                f"{figure.column} moved {figures[1] / level - 1:+.1%}, but figures here have gone "
                "as far and come back; another night, or --confirm, will tell"
            )
        elif standing.has_recovered:
            finding.reason = f"{figure.column} is back at its level"
        return finding

    def _allow_for_the_machine(
        self, finding: Finding, figure: _CaseFigure, expected: Entry
    ) -> None:
        """It widens the band, and never corrects the figure."""
        actual, column, ratio = figure.actual, figure.column, finding.ratios[figure.column]
        assert finding.band
        is_worse, unchanged = finding.verdict == "regressed", is_unchanged(expected, actual)
        has_history = finding.band.basis != bands.DEFAULT_BASIS
        more = self._machine.allowance(expected, actual, is_worse, has_history)
        moved = f"{column} moved {ratio - 1:+.1%}"
        if more and column != "speedup":
            low, high = finding.band.low / more, finding.band.high * more
            finding.band = Band(low, high, f"{finding.band.basis} and the machine's changes")
            finding.reason = f"{moved}, beyond {finding.band.basis}"
            if (
                finding.band.verdict(ratio if figure.metric.higher_is_better else 1 / ratio)
                == "pass"
            ):
                finding.verdict = "pass" if unchanged else "inconclusive"
                finding.is_doubtful = not unchanged
                finding.reason = f"{moved}, as the machine's speed may have"
                finding.reason += "; --confirm can settle it" * (not unchanged)
        elif abs(ratio - 1) <= (
            noise := max(actual.machine_noise or 0, expected.machine_noise or 0)
        ):
            finding.verdict = "inconclusive"
            finding.reason = (
                f"{moved}, within the machine's noise of {noise:.1%}; --confirm can settle it"
            )
        if unchanged:
            finding.reason = f"{_UNCHANGED}; {finding.reason}"


def _usual_band(figure: _CaseFigure) -> Band:
    if figure.column == "compile_calls":
        return bands.CALLS_BAND
    is_operator = figure.actual.operator or figure.earlier[-1][1].operator
    return bands.OPERATOR_BAND if is_operator else bands.MODEL_BAND


def _trusted(
    rows: BaselineRows, column: str, actual: Entry
) -> tuple[list[tuple[AnyRun, Entry]], int]:
    """Returns them oldest first, and how many came before the baseline was last accepted."""
    counted = rows.since_accepted or len(rows.entries)
    having = [
        k for k, one in enumerate(rows.entries) if one.status == "ok" and getattr(one, column)
    ]
    clean = [
        k
        for k in having
        if not (rows.entries[k].suspect and _doubts(column, rows.entries[k], actual))
    ]
    if not clean or clean[0] >= counted:
        clean = having[:1]
    # A row that `--update` carried over is a copy, and not another run. Another harness's figures
    # differ by more than noise.
    distinct: dict[object, int] = {}
    for k in clean:
        if (one := rows.entries[k]).harness == rows.entries[clean[0]].harness:
            distinct.setdefault((one.finished_at or k, getattr(one, column)), k)
    kept = [*distinct.values()][::-1]
    return [(rows.runs[k], rows.entries[k]) for k in kept], sum(k >= counted for k in kept[:-1])


def _doubts(figure: str, entry: Entry, other: Entry) -> str:
    """Leaves out lasting doubts that the other side has too, since the two are then still alike."""
    theirs = other.doubts or ()
    found = doubts_on(figure, entry)
    return sentences([one for one in found if not (one.reach.lasting and one.code in theirs)])


def doubt_of(figure: str, actual: Entry, expected: Entry) -> str | None:
    """Says why the figure cannot be judged, if it cannot."""
    # A row cannot differ from its own accepted copy.
    if actual.finished_at and _measurement(actual) == _measurement(expected):
        return None
    if ours := _doubts(figure, actual, expected):
        return f"{figure} is suspect: {ours}"
    # The baseline's doubts take nothing from a pass of accuracy that has none.
    if figure != ACCURACY and (theirs := _doubts(figure, expected, actual)):
        return f"the baseline's {figure} is suspect: {theirs}"
    return None
