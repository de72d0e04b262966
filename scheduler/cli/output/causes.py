"""Ranked causes, as lines of a table."""

from collections.abc import Sequence
from textwrap import indent

from benchfleet.scheduler.analysis.tables import CAUSES, cause_records, printed_lines
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas.evidence import SHOWN_OF_A_CAUSE, Cause
from benchfleet.schemas.identity import setting_label
from benchfleet.schemas.row import Row
from benchfleet.schemas.text import without_controls

_COLUMNS = ("name", "rank", *SHOWN_OF_A_CAUSE, "setting", "case_id")
# Diffs are long, so people get only those of the first causes, and of their own files.
_DIFFS_SHOWN = 3


def print_causes(explained: Sequence[tuple[Row, list[Cause]]], output_format: str) -> None:
    if output_format in ("json", "csv"):
        records = [
            record | {"name": row.model, "setting": setting_label(row), "case_id": row.case_id}
            for row, causes in explained
            for record in cause_records(causes)
        ]
        print_records(records, output_format, _COLUMNS)
        return
    for row, causes in explained:
        lines = printed_lines(CAUSES, [one | {"name": row.model} for one in cause_records(causes)])
        title = " ".join(filter(None, [row.model, setting_label(row), row.input_set]))
        print_records(lines, output_format, title=f"{title} ({row.case_id})")
        diffs = [(one.where, (one.detail or "").partition("\n")[2]) for one in causes]
        edited = {one.where for one in causes if one.cause == "model"}
        diffs = [pair for pair in diffs if pair[1]]
        for where, diff in (p for k, p in enumerate(diffs) if k < _DIFFS_SHOWN or p[0] in edited):
            # Indented, it is a block of code to Markdown too, whatever it holds.
            print(indent(without_controls(f"{where}\n{diff}"), "    "), end="\n\n")
