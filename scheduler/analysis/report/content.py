"""All that the page shows, as JSON-like data."""

from collections import Counter
from collections.abc import Sequence

from benchfleet.scheduler.analysis import Record, tables
from benchfleet.scheduler.analysis.best_setting import Ranking, rankings
from benchfleet.scheduler.analysis.explain import causes_in
from benchfleet.scheduler.analysis.gate.outcome import GateResult, Judged
from benchfleet.scheduler.analysis.report.causes import opened, repro_command
from benchfleet.scheduler.analysis.report.cells import counted, joined, outcome_words, table, words
from benchfleet.scheduler.analysis.report.curves import curves
from benchfleet.scheduler.analysis.report.trends import trends
from benchfleet.scheduler.analysis.series import date_of
from benchfleet.scheduler.analysis.side_by_side import releases, side_by_side, variants
from benchfleet.scheduler.analysis.summary import (
    Summary,
    Verdicts,
    absent_row,
    describe_incomplete,
    is_comparison_run,
    summarise,
    verdicts,
)
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.errors import ExitCode
from benchfleet.schemas.evidence import Cause
from benchfleet.schemas.row import Row
from benchfleet.schemas.text import as_text

LOG_CHARACTERS = 20_000
_SETTINGS_WITH_A_CARD = 3
_CHARTED = {
    *("model", "input_set", "suspect", "speedup", "speedup_low", "speedup_high"),
    *("cold_start_s", "compile_s", "compile_phases_s"),
    *("peak_memory_bytes", "eager_peak_memory_bytes"),
}
_STEP_TIMES = ("latency_ms", "ttft_ms", "tpot_ms")
# By case id.
_Words = dict[str, list[str]]


def content(
    results: str, run: RunFolder, earlier: Sequence[RunFolder], changes: GateResult | None
) -> Record:
    """`results` is as the user typed it, and `earlier` is oldest first."""
    rows, planned, date = run.rows(), run.planned_cases(), date_of(run)
    summary = summarise(run, rows, planned)
    judged: dict[str, str] = {row.case_id: row.verdict for row in rows if row.verdict}
    if changes:
        judged |= {c.actual.case_id: c.finding.verdict for c in changes.cases if c.actual}
    found = {
        row.case_id: words(
            row.model, summary.labels[row.case_id], row.input_set, judged.get(row.case_id)
        )
        + outcome_words(row)
        for row in rows
    }
    # An imported row has no plan that says where its model's code is.
    ran = [row for row in rows if planned and row.status not in ("skipped", "not_run")]
    commands = {row.case_id: repro_command(results, run.run_id, row) for row in ran}
    causes = {row.case_id: causes_in(run, row) for row in rows}
    cases = [record | {"words": found[record["case_id"]]} for record in summary.models]
    page = {
        "run_id": run.run_id,
        "date": date and f"{date:%Y-%m-%d %H:%M} UTC",
        "devices": sorted({row.device_name for row in rows if row.device_name}),
        "torch_versions": sorted({row.torch_version for row in rows if row.torch_version}),
        "missing": describe_incomplete(run, rows),
        "charted": [
            row.model_dump(include=_CHARTED)
            | {"setting": summary.labels[row.case_id], "words": found[row.case_id]}
            for row in sorted(rows, key=lambda row: row.model)
        ],
        "timeline": _timeline(run),
        "cases": table(tables.CASES, cases),
        "suspect": table(tables.SUSPECT, [case for case in cases if case["suspect"]]),
        "failures": [
            _failure(run, row, summary.labels[row.case_id])
            | {"words": found[row.case_id]}
            | {"opens": opened(causes[row.case_id], commands.get(row.case_id))}
            for row in rows
            if row.status != "ok"
        ],
    }
    if is_comparison_run(run, rows):
        return page | _comparison(verdicts(run, rows, planned), found, causes, commands)
    absent = [absent_row(case) for case in planned if case.case_id not in found]
    alike = side_by_side(releases(run, rows, list(earlier)), variants(run, rows))
    return page | {
        "cards": _cards(summary, changes, ranked := rankings(rows)),
        "ranking": table(
            (tables.Column("model", "model"), *tables.RANKING),
            [line | {"words": found[line["case_id"]]} for one in ranked for line in one.lines],
        ),
        "settings": table(tables.SETTINGS, summary.settings),
        "alike": {
            title: table(columns, [_with_sides(line, found) for line in lines])
            for title, columns, lines in alike
        },
        "curves": curves(rows, found),
        "history": trends(run, earlier, rows + absent, judged),
        "changes": changes and _changes(changes, found, commands),
    }


def _card(figure: str, label: str, tone: str = "") -> Record:
    return {"figure": figure, "label": label, "tone": tone}


def _cards(summary: Summary, changes: GateResult | None, ranked: list[Ranking]) -> list[Record]:
    cards = [_card(count, label) for count, label in summary.counts()]
    if best := _best_setting(ranked):
        cards.append(best)
    if changes:
        tone = "good" if changes.exit_code() == ExitCode.OK else "bad"
        cards.insert(0, _card(changes.headline(), changes.tally(), tone))
    # Settings are never averaged together: the best few get a card, and all a line in their table.
    timed = [setting for setting in summary.settings if setting["geomean_speedup"]]
    timed.sort(key=lambda setting: -setting["geomean_speedup"])
    for setting in timed[:_SETTINGS_WITH_A_CARD]:
        own = [m for m in summary.models if m["setting"] == setting["setting"]]
        passed = [model for model in own if model["status"] == "ok"]
        label = f"geomean speedup of {counted(setting['speedup_models'], 'model')}"
        label += _of_them_suspect(passed, "speedup")
        label += f", {setting['setting'].removeprefix('performance ')}" * (len(timed) > 1)
        cards.append(_card(f"{setting['geomean_speedup']:.2f}x", label))
        if len(summary.settings) == 1 and (seconds := setting["median_cold_start_s"]):
            label = f"median cold start{_of_them_suspect(passed, 'cold_start_s')}"
            cards.append(_card(f"{as_text(seconds)} s", label))
    return cards


def _best_setting(ranked: list[Ranking]) -> Record | None:
    """A speedup is over a setting's own eager, so the largest need not be the fastest setting's."""
    firsts = Counter(one.lines[0]["variant"] for one in ranked)
    for name, count in firsts.most_common(1):
        return _card(name, f"is the fastest setting for {count} of {counted(len(ranked), 'model')}")
    return None


def _of_them_suspect(models: list[Record], figure: str) -> str:
    count = sum(bool(model["suspect"]) for model in models if model[figure] is not None)
    return f" ({count} suspect)" if count else ""


def _comparison(
    judged: Verdicts, found: _Words, causes: dict[str, list[Cause]], commands: dict[str, str]
) -> Record:
    notes = [f"{arm}: {described}" for arm, described in judged.arms.items()]
    notes += [f"setting: {setting}"] if (setting := judged.shared_setting()) else []
    for line in (lines := judged.lines()):
        line["words"] = found[line["case_id"]]
        if line["verdict"] == "pass":
            continue
        ranked, slower = causes[line["case_id"]], line["verdict"] == "regressed"
        line["opens"] = opened(ranked, commands.get(line["case_id"]), slower)
    return {
        "cards": [_card(count, label) for count, label in judged.counts()],
        "verdicts": {"notes": notes, "table": table(tables.VERDICTS, lines)},
    }


def _with_sides(line: Record, found: _Words) -> Record:
    sides = (found.get(side["case_id"], []) for side in line["sides"].values())
    return line | {"words": joined([*sides, words(line["model"], line["setting"])])}


def _changes(outcome: GateResult, found: _Words, commands: dict[str, str]) -> Record:
    means = [
        f"{mean['setting']}: {mean['metric']} {mean['change']:+.1%} "
        f"over {mean['models']} common model(s)"
        for mean in outcome.aggregates()
    ]
    passed = [case for case in outcome.cases if case.finding.verdict == "pass"]
    changed = [case for case in outcome.ranked() if case.finding.verdict != "pass"]
    return {
        "notes": [
            f"{outcome.headline()} against {outcome.against}: {outcome.tally()}",
            *dict.fromkeys(f"Together: {case.group}" for case in changed if case.group),
            *means,
            *(f"Warning: {warning}" for warning in outcome.warnings),
        ],
        "table": table(tables.CHANGES, [_change(case, found, commands) for case in changed]),
        "passed": table(tables.CHANGES, [_change(case, found, {}) for case in passed]),
    }


def _change(case: Judged, found: _Words, commands: dict[str, str]) -> Record:
    record = case.record()
    case_id = case.actual.case_id if case.actual else ""
    slower = record["verdict"] == "regressed" and record["metric"] in _STEP_TIMES
    own = words(record["name"], record["setting"], record["input_set"], record["verdict"])
    return record | {
        "verdict": tables.marked(record["verdict"], record),
        "reason": case.full_reason() or None,
        "words": joined([own, found.get(case_id, []), ["ongoing"] * case.ongoing]),
        "opens": opened(case.causes, commands.get(case_id), slower),
    }


def _timeline(run: RunFolder) -> list[Record]:
    """It shows every attempt, since a retry keeps a worker busy too."""
    spans = [
        (row, row.started_at, row.finished_at)
        for _, row in run.attempts()
        if row.worker and row.started_at and row.finished_at
    ]
    if not spans:
        return []
    origin = min(start for _, start, _ in spans)
    return [
        {"worker": row.worker, "model": row.model, "status": row.status}
        | {"is_wide": (row.world_size or 1) > 1}
        | {"start_s": (start - origin).total_seconds()}
        # The two times may come from two machines' clocks.
        | {"seconds": row.wall_s or max((end - start).total_seconds(), 0)}
        for row, start, end in spans
    ]


def _failure(run: RunFolder, row: Row, setting: str) -> Record:
    log = run.log(row)
    if len(log) > LOG_CHARACTERS:
        log = f"[the start is in {row.log_path}]\n{log[-LOG_CHARACTERS:]}"
    about = row.model_dump(include={"model", "status", "reason"})
    return about | {"setting": " ".join(filter(None, [setting, row.input_set])), "log": log}
