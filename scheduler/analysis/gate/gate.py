"""Judges the newest run of one side against the other side."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from benchfleet.scheduler.analysis.gate.baseline import Baseline, BaselineRows, Settings, look_up
from benchfleet.scheduler.analysis.gate.judge import Judge, ended_alike
from benchfleet.scheduler.analysis.gate.outcome import Finding, GateResult, Judged
from benchfleet.scheduler.analysis.gate.sides import AnyRun, Entry, GateSide, is_same_run, scope_of
from benchfleet.scheduler.analysis.gate.warnings import case_warnings, side_warnings
from benchfleet.scheduler.formats.file_names import FileSeries
from benchfleet.scheduler.formats.foreign import TARGET
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.identity import mismatches, setting_label
from benchfleet.schemas.status import VERDICTS
from benchfleet.schemas.validation import check_file
from benchfleet.schemas.waivers import Waiver, Waivers


@dataclass(frozen=True)
class GateRules:
    threshold: float | None = None
    metrics: tuple[str, ...] = ()
    allowed: frozenset[str] = frozenset()
    waivers: Waivers = field(default_factory=Waivers)


def read_waivers(path: Path) -> Waivers:
    checked = check_file(path, Waivers)
    if checked.value is None or checked.problems:
        raise UserError("\n".join(map(str, checked.problems)))
    return checked.value


def gate(actual: GateSide, expected: GateSide, rules: GateRules) -> GateResult:
    run = actual.latest_run()
    scope = scope_of(run)
    entries = scope.entries
    if expected.file:
        entries = _in_setting_of(expected.runs[-1].entries, entries)
    earlier = _before(run, expected.runs)
    alike = earlier if expected.file else _in_series_of(run, earlier, earlier is expected.runs)
    each_alone = rules.threshold is not None or expected.file is not None
    baseline = look_up(entries, alike, to_the_start=not each_alone)
    pairs = [
        (one, rows.comparable_to(one)) for one, rows in zip(entries, baseline.rows, strict=True)
    ]
    is_its_own_folder = earlier is not expected.runs and not each_alone
    # No one keeps such a baseline by hand, so there is nothing that could go stale.
    allowed = rules.allowed | ({"improved", "new"} if is_its_own_folder else set())
    pairs = [
        _as_accepted(*pair, run) if is_its_own_folder and _is_marked(run, pair[0]) else pair
        for pair in pairs
    ]
    judge = Judge(pairs, rules.threshold, rules.metrics, each_alone)
    cases, skipped, kept = list[Judged](), [], []

    def add(new: Entry | None, entry: Entry, finding: Finding) -> bool:
        if reason := _reason(rules.waivers.skip, entry):
            skipped.append({"name": entry.model, "setting": setting_label(entry), "reason": reason})
            return False
        flaky, (source, old) = _reason(rules.waivers.flaky, entry), finding.against or (None, None)
        cases.append(Judged(entry, new, old, finding, allowed, flaky or entry.flaky, run, source))
        return True

    for entry, rows in pairs:
        judged = add(entry, entry, finding := judge(entry, rows))
        if finding.against and not (judged and entry.status != "not_run"):
            kept.append(finding.against)
    if not each_alone:
        _note_what_is_ongoing(cases, pairs, rules)
    settings = Settings(entries)
    for source, old in baseline.unmatched:
        due = scope.owns(old) and _should_have_run(old, source, settings)
        missing = Finding("missing", "only the baseline has it", against=(source, old))
        judged = due and add(None, old, missing)
        if not judged or "missing" in rules.allowed:
            kept.append((source, old))

    cases.sort(key=lambda case: (VERDICTS.index(case.finding.verdict), case.entry.model))
    warnings = [
        *side_warnings(actual, expected, scope, len(entries)),
        *case_warnings(cases, rules.metrics),
    ]
    if earlier and not alike:
        warnings.append(
            f"no file in {expected.location} is of the same series as {run.label}: their names "
            "differ in other words than a date or a number. Name one with --expected to use it"
        )
    return GateResult(run, _describe(baseline, expected), cases, skipped, kept, warnings)


def _is_marked(run: AnyRun, entry: Entry) -> bool:
    return not run.accepted and run.accepts(entry)


def _as_accepted(entry: Entry, rows: BaselineRows, run: AnyRun) -> tuple[Entry, BaselineRows]:
    return entry, BaselineRows([entry, *rows.entries], [run, *rows.runs], since_accepted=1)


def _note_what_is_ongoing(
    cases: list[Judged], pairs: list[tuple[Entry, BaselineRows]], rules: GateRules
) -> None:
    """The run before is judged again as it stood, so what was never reported is never old news."""
    if not (unsound := [case for case in cases if case.finding.verdict != "pass"]):
        return
    before = {
        entry.case_id: (latest := rows.entries[0], rows.before_the_latest().comparable_to(latest))
        for entry, rows in pairs
        if len(rows.entries) > 1
    }
    judge = Judge([*before.values()], None, rules.metrics, each_alone=False)
    last_runs = {entry.case_id: rows.runs[0] for entry, rows in pairs if rows.runs}
    for case in unsound:
        if (pair := before.get(case.entry.case_id)) and pair[1].entries:
            then = judge(*pair)
            is_same_error = then.verdict != "broken" or ended_alike(case.entry, pair[0])
            # A row that differs from last night's too is incomparable for a new reason.
            is_alike = then.verdict != "incomparable" or not mismatches(pair[0], case.entry)
            case.ongoing = then.verdict == case.finding.verdict and is_same_error and is_alike
            case.first_run = case.finding.since or last_runs[case.entry.case_id]


def _before(actual: AnyRun, runs: list[AnyRun]) -> list[AnyRun]:
    """If the baseline's folder holds the actual run too, only the earlier runs count."""
    position = next((k for k, run in enumerate(runs) if is_same_run(run, actual)), None)
    if position is None or len(runs) == 1:
        return runs
    return runs[:position]


def _in_series_of(actual: AnyRun, runs: list[AnyRun], is_apart: bool) -> list[AnyRun]:
    """Leaves out the files whose names differ from the actual's in a word that we do not know."""
    ours = actual.series or FileSeries(frozenset(), None, False)

    def fits(theirs: FileSeries) -> bool:
        return theirs.words == ours.words and len({theirs.amp_dtype, ours.amp_dtype} - {None}) < 2

    imported = [run.series for run in runs if run.series]
    # Such as old.csv and new.csv, which the user has set against each other on purpose.
    only_names = not (ours.names_a_setting and any(one.names_a_setting for one in imported))
    if not any(map(fits, imported)) and (not actual.series or (is_apart and only_names)):
        return runs
    return [run for run in runs if not run.series or fits(run.series)]


def _in_setting_of(in_file: list[Entry], entries: list[Entry]) -> list[Entry]:
    """A file holds one setting of the several that a run may have."""
    settings, devices = Settings(in_file), {one.device for one in in_file}
    alike = [entry for entry in entries if entry in settings]
    on_device = [e for e in alike if None in devices or e.device is None or e.device in devices]
    return on_device or alike or entries


def _should_have_run(old: Entry, source: AnyRun, settings: Settings) -> bool:
    # A file of targets, or with a column for each precision, has settings that are run apart.
    if old not in settings and (old.harness == TARGET or (old.harness and _precisions(source) > 1)):
        return False
    return old.status != "skipped" or old.kind == "accuracy"


@lru_cache(1)
def _precisions(run: AnyRun) -> int:
    return len({(entry.precision, entry.amp_dtype) for entry in run.entries}) if run.series else 1


def _reason(waivers: Iterable[Waiver], entry: Entry) -> str | None:
    for waiver in waivers:
        if waiver.covers(entry.model, entry):
            return waiver.reason
    return None


def _describe(baseline: Baseline, expected: GateSide) -> str:
    if expected.file or len(expected.runs) < 2 or not baseline.runs:
        return expected.location
    if len(baseline.runs) == 1:
        return f"{baseline.runs[0].label} of {expected.location}"
    return f"{len(baseline.runs)} runs of {expected.location}"
