"""All that the gate found: each case, the aggregates, and the exit code."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite
from statistics import geometric_mean

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.gate.bands import Band
from benchfleet.scheduler.analysis.gate.sides import AnyRun, Entry
from benchfleet.schemas.errors import ExitCode
from benchfleet.schemas.evidence import Cause
from benchfleet.schemas.identity import setting_label
from benchfleet.schemas.status import VERDICTS, Verdict

_HEADLINES = {
    ExitCode.OK: "Gate passed",
    ExitCode.FAILED: "Gate failed",
    ExitCode.INCOMPLETE: "Nothing was compared",
}


@dataclass(slots=True)
class Finding:
    """`ratios` has actual / expected for each column on which the sides could be compared."""

    verdict: Verdict
    reason: str | None = None
    metric: str | None = None
    expected: float | None = None
    actual: float | None = None
    band: Band | None = None
    ratios: dict[str, float] = field(default_factory=dict)
    compared: bool = False
    # The baseline's row that it was set against, which need not be the latest.
    against: tuple[AnyRun, Entry] | None = None
    # The earlier run from which it has been so, if any.
    since: AnyRun | None = None
    # Whether a comparison could say more, and whether one has.
    is_doubtful: bool = False
    is_confirmed: bool = False


@dataclass(slots=True)
class Judged:
    """A case has an `actual` entry, an `expected` one, or both."""

    entry: Entry
    actual: Entry | None
    expected: Entry | None
    finding: Finding
    # The verdicts that do not fail, and perhaps `ongoing`.
    allowed: frozenset[str]
    flaky: str | None
    actual_run: AnyRun
    expected_run: AnyRun | None = None
    # Ranked, once they have been looked for.
    causes: Sequence[Cause] = ()
    # Whether it had this verdict in the run before too.
    ongoing: bool = False
    first_run: AnyRun | None = None
    group: str | None = None

    @property
    def since(self) -> str | None:
        if self.finding.verdict == "pass":
            return None
        return (self.first_run if self.ongoing and self.first_run else self.actual_run).name

    @property
    def forgiven(self) -> bool:
        """Flakiness explains a figure that moved, or accuracy that came or went, but no crash."""
        new, old = self.actual, self.expected
        if not self.flaky or new is None or self.finding.verdict in ("pass", "incomparable"):
            return False
        both_finished = new.status == "ok" and (not old or old.status in ("ok", "accuracy_failed"))
        return both_finished or new.status == "accuracy_failed"

    @property
    def fails(self) -> bool:
        is_known = self.ongoing and "ongoing" in self.allowed
        return not (self.finding.verdict in ("pass", *self.allowed) or is_known or self.forgiven)

    def record(self) -> Record:
        finding, band = self.finding, self.finding.band
        old, new = finding.expected, finding.actual
        return {
            "name": self.entry.model,
            "verdict": finding.verdict,
            "setting": setting_label(self.entry),
            "batch_size": self.entry.batch_size,
            "input_set": self.entry.input_set,
            "metric": finding.metric,
            "expected": old,
            "actual": new,
            "change": new / old - 1 if old and new is not None and finding.compared else None,
            "band": band and round(band.high - 1 if isfinite(band.high) else 1 - band.low, 6),
            "fails": self.fails,
            "flaky": self.flaky,
            "reason": finding.reason,
            "suspect": self.actual and self.actual.suspect,
            "cause": str(self.causes[0]) if self.causes else None,
            "ongoing": self.ongoing,
            "since": self.since,
            "group": self.group,
        }

    def full_reason(self) -> str:
        flaky = self.forgiven and f"flaky: {self.flaky}"
        unexcused = self.fails and self.flaky and "being flaky does not excuse this"
        suspect = self.entry.suspect if self.finding.verdict == "pass" else None
        doubts = suspect and f"suspect: {'; '.join(suspect)}"
        return "; ".join(part for part in (flaky, unexcused, self.finding.reason, doubts) if part)


@dataclass(frozen=True)
class GateResult:
    """`kept` has the baseline's rows that were not judged, and that an update must not lose."""

    actual: AnyRun
    against: str
    cases: list[Judged]
    skipped: list[Record]
    kept: list[tuple[AnyRun, Entry]]
    warnings: list[str]

    def ranked(self) -> list[Judged]:
        """What is new comes first, and within that the gravest."""
        return sorted(
            self.cases,
            key=lambda case: (
                case.finding.verdict == "pass",
                case.ongoing,
                VERDICTS.index(case.finding.verdict),
                case.entry.model,
            ),
        )

    def headline(self) -> str:
        return _HEADLINES[self.exit_code()]

    def tally(self) -> str:
        counts = Counter(case.finding.verdict for case in self.cases)
        ongoing = Counter(case.finding.verdict for case in self.cases if case.ongoing)
        parts = [
            f"{counts[verdict]} {verdict}" + f" ({ongoing[verdict]} ongoing)" * (verdict in ongoing)
            for verdict in VERDICTS
            if counts[verdict]
        ]
        return (
            ", ".join(parts + [f"{len(self.skipped)} skipped"] * bool(self.skipped)) or "no cases"
        )

    def aggregates(self) -> list[Record]:
        """Only cases that both sides measured count, so a failure cannot improve a mean."""
        groups: dict[tuple[str, str], list[tuple[str, float]]] = defaultdict(list)
        for case in self.cases:
            for column, ratio in case.finding.ratios.items():
                groups[setting_label(case.entry), column].append((case.entry.model, ratio))
        return [
            {
                "setting": setting,
                "metric": column,
                "change": geometric_mean(ratio for _, ratio in members) - 1,
                "models": len({model for model, _ in members}),
            }
            for (setting, column), members in sorted(groups.items())
        ]

    def exit_code(self) -> ExitCode:
        failing = {case.finding.verdict for case in self.cases if case.fails}
        # With one side empty every case is new or missing, which says nothing about any of them.
        both_sides = any(case.expected for case in self.cases) and any(
            case.actual and case.actual.status != "not_run" for case in self.cases
        )
        if "broken" in failing or (failing and both_sides):
            return ExitCode.FAILED
        compared = any(case.finding.compared for case in self.cases)
        return ExitCode.OK if compared else ExitCode.INCOMPLETE
