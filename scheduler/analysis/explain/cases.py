"""Which stored rows are set against which."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from benchfleet.scheduler.analysis.explain.ranking import causes_between, slower_compile
from benchfleet.scheduler.analysis.explain.stored_case import StoredCase
from benchfleet.scheduler.analysis.gate.groups import add_groups
from benchfleet.scheduler.analysis.gate.outcome import GateResult, Judged
from benchfleet.scheduler.analysis.gate.sides import AnyRun, Entry, StoredRun
from benchfleet.scheduler.store.reductions import kept_causes
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.doubts import STARTS
from benchfleet.schemas.evidence import Cause, decode_causes
from benchfleet.schemas.identity import mismatches
from benchfleet.schemas.row import Row

# So that a gate in which all fails stays quick. `explain` has no such limit.
_MOST_IN_A_GATE = 1000
_MOVED = ("regressed", "improved")


def add_causes(outcome: GateResult) -> None:
    failing = [case for case in outcome.ranked() if case.fails and case.actual and case.expected]
    failing = [case for case in failing if not case.finding.is_confirmed]
    for case, _, causes in _explained(outcome, [(c, c) for c in failing[:_MOST_IN_A_GATE]]):
        case.causes = causes
    add_groups(outcome.cases)


def between(outcome: GateResult) -> list[tuple[Row, list[Cause]]]:
    """Explains every case that both sides have, even one whose setting has changed."""
    paired = [(case, case) for case in outcome.cases if case.actual and case.expected]
    missing: dict[str, list[Judged]] = defaultdict(list)
    for case in outcome.cases:
        if case.actual is None:
            missing[case.entry.model].append(case)
    for case in outcome.cases:
        if case.expected is None and (others := missing[case.entry.model]):
            nearest = min(others, key=lambda other: len(mismatches(other.entry, case.entry)))
            paired.append((case, nearest))
    return [(row, causes) for _, row, causes in _explained(outcome, paired)]


def causes_in(run: RunFolder, row: Row) -> list[Cause]:
    """What was measured comes first. For a comparison, what differs between its arms follows."""
    measured = decode_causes(row.causes) + kept_causes(run, row)
    baseline = run.evidence.value(row.baseline_row_id, Row)
    compiling = slower_compile(row.baseline_compile_phases_s, row.compile_phases_s)
    if baseline is None or not (row.verdict in _MOVED or row.answer_difference):
        return measured + compiling
    old, new = (StoredCase(one, run.evidence) for one in (baseline, row))
    known = {(one.cause, one.where) for one in measured}
    stored = causes_between(old, new, same_machine=True, moved=not measured) + compiling
    causes = measured + [one for one in stored if (one.cause, one.where) not in known]
    return sorted(causes, key=lambda one: one.cause == "unknown")


def stored_cases(
    outcome: GateResult, pairs: Sequence[tuple[Judged, Judged]]
) -> Iterator[tuple[Judged, StoredCase, StoredCase]]:
    """Yields the first case of each pair, with the second's baseline and its own row."""
    new = _stored((outcome.actual, case.actual) for case, _ in pairs)
    old = _stored((case.expected_run, case.expected) for _, case in pairs)
    for case, other in pairs:
        assert case.actual and other.expected
        candidate = new.get((outcome.actual, case.actual.case_id))
        baseline = old.get((other.expected_run, other.expected.case_id))
        if candidate and baseline and candidate.row.status != "not_run":
            yield case, baseline, candidate


def _explained(
    outcome: GateResult, pairs: Sequence[tuple[Judged, Judged]]
) -> Iterator[tuple[Judged, Row, list[Cause]]]:
    for case, old, new in stored_cases(outcome, pairs):
        causes = causes_between(old, new, moved=case.finding.verdict in _MOVED)
        if case.finding.metric in STARTS:
            causes += slower_compile(old.row.compile_phases_s, new.row.compile_phases_s)
        yield case, new.row, causes


def _stored(
    wanted: Iterable[tuple[AnyRun | None, Entry | None]],
) -> dict[tuple[AnyRun | None, str], StoredCase]:
    case_ids: dict[AnyRun, set[str]] = defaultdict(set)
    for run, entry in wanted:
        assert run and entry
        case_ids[run].add(entry.case_id)
    return {
        (run, row.case_id): StoredCase(
            row, run.run.evidence if isinstance(run, StoredRun) else None
        )
        for run, ids in case_ids.items()
        for row in run.rows(ids, samples=False)
    }
