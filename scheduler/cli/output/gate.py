"""The gate's outcome for a terminal, a pull request, a program or a CI system."""

import shutil
import sys
import textwrap
from collections import defaultdict

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.gate.outcome import GateResult, Judged
from benchfleet.scheduler.analysis.tables import CHANGES
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.cli.output.tables import filled_columns, markdown_text, print_records
from benchfleet.scheduler.formats.junit import JunitCase, junit_text
from benchfleet.schemas.errors import ExitCode
from benchfleet.schemas.identity import setting_label
from benchfleet.schemas.text import without_controls

# GitHub refuses a comment of more than 65,536 characters.
_MARKDOWN_ROWS = 100
_REASON_LENGTH = 300
# Beyond this, those that pass would bury the others.
_FEW_CASES = 100
_LOG_WIDTH = 80
_FIGURES = ("expected", "actual", "change", "band")
_MEAN = "{metric} {change:+.1%} over {models} common model(s)"


def print_outcome(outcome: GateResult, output_format: str) -> None:
    headline = f"{outcome.headline()}: {outcome.tally()}"
    sides = f"{outcome.actual.label} against {outcome.against}"
    if output_format == "markdown":
        print(f"## {headline}\n\n{markdown_text(sides)}\n")
        for warning in outcome.warnings:
            print(f"> Warning: {markdown_text(warning)}\n")
        for group in _groups(outcome):
            print(f"- {markdown_text(group)}\n")
        _print_markdown(outcome)
    elif output_format == "table":
        _print_by_setting(outcome)
        for group in _groups(outcome):
            _print_wrapped(f"Together: {group}")
        _print_wrapped(sides)
        _print_wrapped(headline)
    else:
        if output_format == "junit":
            print(junit(outcome), end="")
        else:
            print_records([case.record() for case in outcome.ranked()], output_format)
        for mean in outcome.aggregates():
            say(f"{mean['setting']}: {_MEAN.format(**mean)}")
        say(headline)


def _groups(outcome: GateResult) -> list[str]:
    return [*dict.fromkeys(case.group for case in outcome.ranked() if case.group)]


def junit(outcome: GateResult) -> str:
    cases = [_junit_case(case) for case in outcome.cases]
    cases += [
        JunitCase(skip["setting"], skip["name"], "skipped", "waived", skip["reason"])
        for skip in outcome.skipped
    ]
    if outcome.exit_code() == ExitCode.INCOMPLETE:
        cases.append(JunitCase("gate", "comparison", "error", "empty", "nothing was compared"))
    return junit_text("benchfleet gate", cases)


def _junit_case(case: Judged) -> JunitCase:
    verdict, group, name = case.finding.verdict, setting_label(case.entry), case.entry.model
    message = f"{verdict}: {case.full_reason()}"
    message += f"; ongoing since {case.since}" * case.ongoing
    message += f"; cause: {case.causes[0]}" if case.causes else ""
    if case.fails:
        return JunitCase(group, name, "failure", verdict, message)
    return JunitCase(group, name, "skipped" if case.forgiven else None, verdict, message)


def _shown(outcome: GateResult, limit: int | None = None) -> list[Judged]:
    cases = sorted(outcome.ranked(), key=lambda case: not case.fails)
    if len(cases) <= _FEW_CASES:
        return cases
    return [case for case in cases if case.finding.verdict != "pass"][:limit]


def _print_count_of_hidden(outcome: GateResult, shown: int) -> None:
    if hidden := len(outcome.cases) - shown:
        print(f"{hidden} more; `--format csv` lists them all.\n")


def _print_markdown(outcome: GateResult) -> None:
    if lines := [*map(_line, _shown(outcome, _MARKDOWN_ROWS))]:
        print_records(lines, "markdown", filled_columns(lines))
    _print_count_of_hidden(outcome, len(lines))
    if outcome.skipped:
        print_records(outcome.skipped[:_MARKDOWN_ROWS], "markdown", title="Skipped")
    if groups := [group | {"change": f"{group['change']:+.1%}"} for group in outcome.aggregates()]:
        print_records(groups, "markdown", title="Geometric mean over the models on both sides")


def _print_by_setting(outcome: GateResult) -> None:
    """No table of eleven columns fits a terminal or a log, so each reason goes below its case."""
    lines = [*map(_line, _shown(outcome))]
    settings: dict[str, list[Record]] = defaultdict(list)
    for line in lines + [skip | {"verdict": "skipped"} for skip in outcome.skipped]:
        settings[line["setting"]].append(line)
    means = outcome.aggregates()
    for setting in dict.fromkeys([*settings, *(mean["setting"] for mean in means)]):
        _print_wrapped(setting)
        if settings[setting]:
            _print_cases(settings[setting])
        for mean in means:
            if mean["setting"] == setting:
                _print_wrapped(f"geometric mean: {_MEAN.format(**mean)}")
        print()
    _print_count_of_hidden(outcome, len(lines))


def _print_cases(lines: list[Record]) -> None:
    sizes = {(line["name"], line.get("batch")) for line in lines}
    with_batch = len(sizes) > len({name for name, _ in sizes})
    rows = [["verdict", "name", "metric", *_FIGURES]]
    for line in lines:
        words = [line["name"], line.get("inputs")]
        words += [with_batch and line.get("batch") and f"batch={line['batch']}"]
        name = " ".join(without_controls(" ".join(filter(None, words))).split())
        figures = [_figure(line.get(key)) for key in _FIGURES]
        rows.append([line["verdict"], name, line.get("metric") or "", *figures])
    verdict_width, name_width, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    if not any(cell for row in rows[1:] for cell in row[2:]):
        rows, widths = [row[:2] for row in rows], []
    indent = min(verdict_width + 1 + name_width, _width() - sum(widths) - len(widths))
    for (verdict, name, *cells), line in zip(rows, [{}, *lines], strict=True):
        start, rest = f"{verdict:{verdict_width}} {name}", map(str.rjust, cells, widths)
        # A name is never cut, so that a search finds it beside its verdict.
        if len(start) > indent and any(cells):
            print(start)
            start = ""
        print(f"{start:{indent}} {' '.join(rest)}".rstrip())
        cause = line.get("cause") and f"cause: {line['cause']}"
        for remark in (line.get("when"), line.get("reason"), cause):
            if remark:
                _print_wrapped(remark, " " * (verdict_width + 3))


def _figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    return "" if value is None else str(value)


def _width() -> int:
    return max(shutil.get_terminal_size().columns, 60) if sys.stdout.isatty() else _LOG_WIDTH


def _print_wrapped(text: str, indent: str = "") -> None:
    text, width = without_controls(text), _width() - len(indent)
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    print(*(indent + line for line in lines), sep="\n")


def _line(case: Judged) -> Record:
    record = case.record()
    # The columns already say how far one figure moved.
    moved = record["verdict"] in ("regressed", "improved") and record["band"] is not None
    reason = "" if moved and ";" not in record["reason"] and not case.flaky else case.full_reason()
    record |= {"reason": reason[:_REASON_LENGTH] or None}
    record["cause"] = record["cause"] and record["cause"][:_REASON_LENGTH]
    return {column.title: column.shown(record) for column in CHANGES}
