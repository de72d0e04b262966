"""Prints a run's summary or a comparison's verdicts, and what the run still lacks."""

from collections.abc import Sequence

from benchfleet.scheduler.analysis import Record, tables
from benchfleet.scheduler.analysis.best_setting import rankings
from benchfleet.scheduler.analysis.side_by_side import releases, side_by_side, variants
from benchfleet.scheduler.analysis.summary import describe_incomplete, summarise, verdicts
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.case import Case
from benchfleet.schemas.errors import ExitCode
from benchfleet.schemas.row import Row


def print_summary(
    run: RunFolder,
    rows: list[Row],
    earlier: list[RunFolder],
    output_format: str,
    owed: Sequence[Case] = (),
) -> None:
    """One of the `earlier` runs may have the same cases under another interpreter."""
    summary, run_id = summarise(run, rows, owed), run.run_id
    alike = {"release": releases(run, rows, earlier), "variant": variants(run, rows)}
    ranked = rankings(rows)
    if output_format in ("json", "csv"):
        sections = {
            "setting": summary.settings,
            "model": summary.models,
            **alike,
            "rank": [line for ranking in ranked for line in ranking.lines],
            "failure": summary.failures,
        }
        records = [
            {"section": section, "run_id": run_id} | record
            for section, members in sections.items()
            for record in members
        ]
        print_records(records, output_format)
        return

    _print(f"Run {run_id}", tables.SETTINGS, summary.settings, output_format)
    in_a_ranking = {line["case_id"] for ranking in ranked for line in ranking.lines}
    others = [model for model in summary.models if model["case_id"] not in in_a_ranking]
    for setting in summary.settings:
        models = [model for model in others if model["setting"] == setting["setting"]]
        _print(setting["setting"], tables.CASES, models, output_format)
    for ranking in ranked:
        _print(ranking.title, tables.RANKING, ranking.lines, output_format)
    unranked = [record for record in alike["variant"] if record["case_id"] not in in_a_ranking]
    for title, columns, lines in side_by_side(alike["release"], unranked):
        _print(title, columns, lines, output_format)
    _print("Suspect", tables.SUSPECT, [m for m in summary.models if m["suspect"]], output_format)
    _print("Failed, skipped or not run", tables.FAILURES, summary.failures, output_format)
    if any(failure["log_path"] for failure in summary.failures):
        say(f"tracebacks and output: {run.folder.location}/_logs")
    say(_tally(summary.counts()))


def print_comparison(
    run: RunFolder, rows: list[Row], output_format: str, owed: Sequence[Case] = ()
) -> None:
    found = verdicts(run, rows, owed)
    if output_format in ("json", "csv"):
        print_records(found.records, output_format)
        return
    _print(f"Run {run.run_id}: {found.title}", tables.VERDICTS, found.lines(), output_format)
    suspect = [record | {"model": record["name"]} for record in found.records if record["suspect"]]
    _print("Suspect", tables.SUSPECT, suspect, output_format)
    for arm, words in found.arms.items():
        say(f"{arm}: {words}")
    say(_tally(found.counts()))


def _print(
    title: str, columns: Sequence[tables.Column], records: list[Record], output_format: str
) -> None:
    if records:
        print_records(tables.printed_lines(columns, records), output_format, title=title)


def _tally(counts: list[tuple[str, str]]) -> str:
    return ", ".join(map(" ".join, counts)) or "no case"


def report_completeness(run: RunFolder, rows: list[Row]) -> ExitCode:
    lines = describe_incomplete(run, rows)
    for line in lines:
        say(line)
    return ExitCode.INCOMPLETE if lines else ExitCode.OK
