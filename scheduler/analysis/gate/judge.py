"""The verdict on one case."""

import math
from dataclasses import replace
from operator import attrgetter
from statistics import median

from benchfleet.scheduler.analysis.gate import bands
from benchfleet.scheduler.analysis.gate.bands import Band
from benchfleet.scheduler.analysis.gate.baseline import BaselineRows, mismatches
from benchfleet.scheduler.analysis.gate.counts import judge_counts
from benchfleet.scheduler.analysis.gate.outcome import Finding
from benchfleet.scheduler.analysis.gate.sides import Entry
from benchfleet.scheduler.analysis.metrics import ALWAYS_JUDGED, METRICS, Metric
from benchfleet.scheduler.formats.foreign import TARGET
from benchfleet.scheduler.formats.upstream.records import word_for
from benchfleet.schemas.doubts import ACCURACY, STARTS, doubts_on, sentences
from benchfleet.schemas.status import FAILURES, VERDICTS
from benchfleet.schemas.text import headline_of

_measurement = attrgetter("finished_at", "suspect", "latency_ms", "speedup")
_MODEL_BAND = bands.fixed(bands.MODEL_THRESHOLD, bands.DEFAULT_BASIS)
_OPERATOR_BAND = bands.fixed(bands.OPERATOR_THRESHOLD, bands.DEFAULT_BASIS)
_CALLS_BAND = bands.fixed(bands.CALLS_THRESHOLD, bands.DEFAULT_BASIS)


class Judge:
    def __init__(self, threshold: float | None, metrics: tuple[str, ...]) -> None:
        self._threshold = threshold
        self._given = None if threshold is None else bands.fixed(threshold, "--threshold")
        self._metrics = [METRICS[name] for name in dict.fromkeys((*ALWAYS_JUDGED, *metrics))]

    def __call__(self, actual: Entry, baseline: BaselineRows) -> Finding:
        expected = baseline.entries[0] if baseline.entries else None
        if finding := _by_status(actual, expected):
            return finding
        assert expected is not None
        if differences := mismatches(expected, actual):
            return _incomparable(actual, expected, "; ".join(map(str, differences)))
        counts = list(judge_counts(actual, expected))
        if actual.kind == "accuracy":
            doubt = _doubt(ACCURACY, actual, expected)
            outcome = Finding("inconclusive" if doubt else "pass", doubt, compared=True)
            return _gravest([*counts, outcome])
        findings = [f for m in self._metrics if (f := self._by_metric(m, actual, baseline))]
        # A target file, or an old CSV, has speedups and nothing else.
        if not findings and (speedup := self._by_metric(METRICS["speedup"], actual, baseline)):
            findings = [speedup]
        unjudged = Finding("incomparable", "no figure was measured on both sides")
        return _gravest((findings or [unjudged]) + counts)

    def _by_metric(self, metric: Metric, actual: Entry, baseline: BaselineRows) -> Finding | None:
        latest = baseline.entries[0]
        for column in metric.columns:
            if getattr(actual, column) and getattr(latest, column):
                break
        else:
            return None
        value = getattr(actual, column)
        if column in STARTS:
            # A lane compiles on its share of the cores.
            alike = [(one.lanes or 1) == (actual.lanes or 1) for one in baseline.entries]
            if not any(alike):
                lanes = f"lanes was {latest.lanes or 1}, is {actual.lanes or 1}"
                reason = f"the cold starts had unlike numbers of cores: {lanes}"
                return Finding("incomparable", reason, column, getattr(latest, column), value)
            baseline = baseline.only(alike)
            if not getattr(latest := baseline.entries[0], column):
                return None
        usable = [
            (index < (baseline.since_accepted or math.inf), entry)
            for index, entry in enumerate(baseline.entries)
            if entry.status == "ok" and getattr(entry, column)
            if not (entry.suspect and _doubts(column, entry, actual))
        ]
        if not (usable and usable[0][0]):
            usable = [(True, latest)]
        latest = usable[0][1]
        expected, band = self._expectation(column, actual, usable)
        finding = Finding("pass", None, column, expected, value, band, compared=True)
        if (actual.suspect or latest.suspect) and (doubt := _doubt(column, actual, latest)):
            return replace(finding, verdict="inconclusive", reason=doubt)
        ratio = finding.ratios[column] = value / expected
        finding.verdict = band.verdict(ratio if metric.higher_is_better else expected / value)
        if finding.verdict == "pass":
            return finding
        finding.reason = f"{column} moved {ratio - 1:+.1%}, beyond {band.basis}"
        noise = max(actual.machine_noise or 0, latest.machine_noise or 0)
        if self._given is None and metric.is_timed and abs(ratio - 1) <= noise:
            finding.verdict = "inconclusive"
            finding.reason = (
                f"{column} moved {ratio - 1:+.1%}, within the machine's noise of {noise:.1%}; "
                "`benchfleet compare` can settle it"
            )
        return finding

    def _expectation(
        self, column: str, actual: Entry, usable: list[tuple[bool, Entry]]
    ) -> tuple[float, Band]:
        """`usable` is newest first, and says of each entry whether it counts towards the level."""
        latest = usable[0][1]
        figure: float = getattr(latest, column)
        if latest.harness == TARGET:
            shortfall = bands.TARGET_THRESHOLD if self._threshold is None else self._threshold
            return figure, bands.fixed(shortfall, "its target")._replace(high=math.inf)
        if self._given:
            return figure, self._given
        if column == "compile_calls":
            return figure, _CALLS_BAND
        default = _OPERATOR_BAND if actual.operator or latest.operator else _MODEL_BAND
        # A row that `--update` carried over is a copy, not another run. Another harness's
        # figures differ by more than noise.
        figures = {
            (entry.finished_at or index, getattr(entry, column)): counts
            for index, (counts, entry) in enumerate(reversed(usable))
            if entry.harness == latest.harness
        }
        if len(figures) < bands.FEWEST_RUNS:
            return figure, default
        level = [value for (_, value), counts in figures.items() if counts]
        return median(level), bands.from_noise([value for _, value in figures], len(level))


def _doubts(figure: str, entry: Entry, other: Entry) -> str:
    """Leaves out lasting doubts that the other side has too, since the two are then still alike."""
    theirs = other.doubts or ()
    found = doubts_on(figure, entry)
    return sentences([one for one in found if not (one.reach.lasting and one.code in theirs)])


def _doubt(figure: str, actual: Entry, expected: Entry) -> str | None:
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


def _incomparable(actual: Entry, expected: Entry, reason: str) -> Finding:
    columns = [column for metric in METRICS.values() for column in metric.columns]
    for column in ["graph_breaks"] if actual.kind == "accuracy" else columns:
        old, new = getattr(expected, column), getattr(actual, column)
        if old is not None and new is not None:
            return Finding("incomparable", reason, column, old, new)
    return Finding("incomparable", reason)


def _by_status(actual: Entry, expected: Entry | None) -> Finding | None:
    """Returns None if both sides ran, so that their figures decide."""
    if actual.status == "not_run":
        return Finding("missing", headline_of(actual.reason))
    if expected is None:
        if actual.status in FAILURES:
            return Finding("broken", _outcome(actual))
        return Finding("new", "the baseline has no such case")
    if actual.status == expected.status == "ok":
        return None
    if actual.status == "ok":
        change = f"it runs now, but was {_outcome(expected)}"
        if actual.kind == "accuracy" and (doubts := doubts_on(ACCURACY, actual)):
            return Finding("inconclusive", f"{change}; {sentences(doubts)}", compared=True)
        return Finding("improved", change, compared=True)
    if _ended_alike(actual, expected):
        checked = actual.kind == "accuracy" and actual.status != "skipped"
        findings = [Finding("pass", f"as expected, {_outcome(actual)}", compared=checked)]
        if actual.status == "accuracy_failed" and not mismatches(expected, actual):
            findings += judge_counts(actual, expected)
        return _gravest(findings)
    return Finding("broken", f"was {_word(expected)}, is {_outcome(actual)}", compared=True)


def _ended_alike(actual: Entry, expected: Entry) -> bool:
    if not (actual.status in FAILURES and expected.status in FAILURES):
        return actual.status == expected.status
    if actual.kind != "accuracy" and (actual.harness or expected.harness):
        # Upstream's zeros do not say how a case failed.
        return True
    if actual.harness and expected.harness:
        return _word(actual).lower() == _word(expected).lower()
    statuses = {actual.status, expected.status}
    return len(statuses) == 1 or statuses == {"failed", "crashed"}


def _word(entry: Entry) -> str:
    if entry.harness and entry.kind == "accuracy":
        return word_for(entry.status, entry.reason, entry.harness)
    return entry.status


def _outcome(entry: Entry) -> str:
    return ": ".join(dict.fromkeys(filter(None, [_word(entry), headline_of(entry.reason)])))


def _gravest(findings: list[Finding]) -> Finding:
    if len(findings) == 1:
        return findings[0]
    findings = sorted(findings, key=lambda finding: VERDICTS.index(finding.verdict))
    return replace(
        findings[0],
        reason="; ".join(finding.reason for finding in findings if finding.reason) or None,
        ratios={column: r for finding in findings for column, r in finding.ratios.items()},
    )
