"""A run as a table, for Python's prompt and for a notebook."""

import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from html import escape
from typing import Any

from benchfleet.scheduler.analysis import Record, tables
from benchfleet.scheduler.analysis.best_setting import rankings
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas import text
from benchfleet.schemas.identity import setting_label
from benchfleet.schemas.row import Row


def as_text(run_id: str, rows: list[Record]) -> str:
    with redirect_stdout(io.StringIO()) as printed:
        for title, lines in _tables(run_id, rows):
            print_records(lines, "table", title=title)
    return printed.getvalue().rstrip()


def as_html(run_id: str, rows: list[Record]) -> str:
    def line(tag: str, cells: list[Any]) -> str:
        return (
            "<tr>" + "".join(f"<{tag}>{escape(text.as_text(c))}</{tag}>" for c in cells) + "</tr>"
        )

    return "".join(
        f"<table><caption>{escape(title)}</caption>{line('th', [*lines[0]] if lines else [])}"
        + "".join(line("td", [*one.values()]) for one in lines)
        + "</table>"
        for title, lines in _tables(run_id, rows)
    )


def _tables(run_id: str, stored: list[Record]) -> Iterator[tuple[str, list[Record]]]:
    rows = [Row.model_construct(**one) for one in stored]
    ranked = rankings(rows)
    for ranking in ranked:
        yield ranking.title, tables.printed_lines(tables.RANKING, ranking.lines)
    shown = {line["case_id"] for ranking in ranked for line in ranking.lines}
    records = [vars(row) | {"setting": setting_label(row)} for row in rows]
    others = [one for one in records if one["case_id"] not in shown]
    if others or not ranked:
        columns = [tables.CASES[0], tables.Column("setting", "setting"), *tables.CASES[2:]]
        yield f"Run {run_id}", tables.printed_lines(columns, others)
    if failed := [one for one in records if one["status"] != "ok"]:
        yield "Failed, skipped or not run", tables.printed_lines(tables.FAILURES, failed)
    if suspect := [one for one in records if one["suspect"]]:
        yield "Suspect", tables.printed_lines(tables.SUSPECT, suspect)
