"""The verdict on one case."""

import re
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from benchfleet.scheduler.analysis.gate.baseline import BaselineRows, mismatches
from benchfleet.scheduler.analysis.gate.counts import judge_counts
from benchfleet.scheduler.analysis.gate.figures import FigureJudge, doubt_of
from benchfleet.scheduler.analysis.gate.outcome import Finding
from benchfleet.scheduler.analysis.gate.sides import Entry
from benchfleet.scheduler.analysis.metrics import ALWAYS_JUDGED, METRICS
from benchfleet.scheduler.formats.upstream.records import word_for
from benchfleet.schemas.doubts import ACCURACY, doubts_on, sentences
from benchfleet.schemas.status import FAILURES, VERDICTS
from benchfleet.schemas.text import headline_of

_exact = attrgetter(
    *("status", "reason", "graph_breaks", "calls_captured", "unique_graphs", "fallbacks"),
    "cudagraph_skips",
)
# Paths, addresses and sizes differ between two raises of one error.
_INCIDENTAL = re.compile(r"\S*[\d/]\S*")


class Judge:
    """With `each_alone`, as against a file or under a threshold, only the latest row stands."""

    def __init__(
        self,
        cases: Sequence[tuple[Entry, BaselineRows]],
        threshold: float | None,
        metrics: tuple[str, ...],
        each_alone: bool,
    ) -> None:
        judged = [METRICS[name] for name in dict.fromkeys((*ALWAYS_JUDGED, *metrics))]
        self._figures, self._each_alone = (
            FigureJudge(cases, judged, threshold, each_alone),
            each_alone,
        )

    def __call__(self, actual: Entry, baseline: BaselineRows) -> Finding:
        if not baseline.entries:
            return _by_status(actual, None) or Finding("new")
        best = 0 if self._each_alone else _last_as_good(baseline)
        finding = self._against(actual, baseline.entries[best], baseline)
        if finding.against is None:
            finding.against = baseline.runs[best], baseline.entries[best]
            finding.since = baseline.runs[best - 1] if best else None
        return finding

    def _against(self, actual: Entry, expected: Entry, baseline: BaselineRows) -> Finding:
        if finding := _by_status(actual, expected):
            return finding
        if all(mismatches(one, actual) for one in baseline.entries):
            differences = mismatches(expected, actual)
            finding = _incomparable(actual, expected, "; ".join(map(str, differences)))
            only_edited = [one.column for one in differences] == ["model_source"]
            finding.is_doubtful = only_edited and actual.kind != "accuracy"
            return finding
        counts = list(judge_counts(actual, expected))
        if actual.kind == "accuracy":
            doubt = doubt_of(ACCURACY, actual, expected)
            outcome = Finding("inconclusive" if doubt else "pass", doubt, compared=True)
            return _gravest([*counts, outcome])
        unjudged = Finding("incomparable", "no figure was measured on both sides")
        finding = _gravest((self._figures.findings(actual) or [unjudged]) + counts)
        # A count is exact, so no comparison can take it back.
        finding.is_doubtful &= all(one.verdict == "pass" for one in counts)
        return finding


def _last_as_good(baseline: BaselineRows) -> int:
    """Returns the latest row that did not itself break, or capture less, without being accepted."""
    entries = baseline.entries[: baseline.since_accepted]
    best = len(entries) - 1
    for index in reversed(range(best)):
        new, old = entries[index], entries[best]
        if _exact(new) != _exact(old):
            findings = [one] if (one := _by_status(new, old)) else judge_counts(new, old)
            if any(one.verdict in ("broken", "regressed") for one in findings):
                continue
        best = index
    return best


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
    if ended_alike(actual, expected):
        checked = actual.kind == "accuracy" and actual.status != "skipped"
        findings = [Finding("pass", f"as expected, {_outcome(actual)}", compared=checked)]
        if actual.status == "accuracy_failed" and not mismatches(expected, actual):
            findings += judge_counts(actual, expected)
        return _gravest(findings)
    before = _outcome(expected) if actual.status == expected.status else _word(expected)
    return Finding("broken", f"was {before}, is {_outcome(actual)}", compared=True)


def ended_alike(actual: Entry, expected: Entry) -> bool:
    if not (actual.status in FAILURES and expected.status in FAILURES):
        return actual.status == expected.status
    if actual.kind != "accuracy" and (actual.harness or expected.harness):
        # Upstream's zeros do not say how a case failed.
        return True
    if actual.harness and expected.harness:
        return _word(actual).lower() == _word(expected).lower()
    if actual.failure and expected.failure and not (actual.harness or expected.harness):
        return _error_of(actual) == _error_of(expected)
    statuses = {actual.status, expected.status}
    return len(statuses) == 1 or statuses == {"failed", "crashed"}


def _error_of(entry: Entry) -> tuple[str | None, ...]:
    """An exception goes by its text, since files and older rows do not have its class apart."""
    text = _INCIDENTAL.sub("", headline_of(entry.reason)) if entry.failure == "exception" else None
    return entry.failure, text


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
        is_doubtful=any(finding.is_doubtful for finding in findings),
        ratios={column: r for finding in findings for column, r in finding.ratios.items()},
    )
