"""Prints records as a table, CSV, JSON or Markdown."""

import csv
import json
import math
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from scheduler.cli.common import printable

Records = Sequence[Mapping[str, Any]]

_UNLIMITED_WIDTH = 10_000


def print_records(
    records: Records, output_format: str, columns: Sequence[str] = (), title: str | None = None
) -> None:
    """`columns` defaults to every key. A `title` is for people, so CSV and JSON leave it out."""
    columns = columns or list(dict.fromkeys(key for record in records for key in record))
    if output_format == "json":
        print(json.dumps([_plain(dict(record)) for record in records], indent=2, default=str))
    elif output_format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([_csv_cell(record.get(name)) for name in columns] for record in records)
    elif output_format == "markdown":
        _print_markdown(records, columns, title)
    else:
        _print_table(records, columns, title)


def _plain(value: Any) -> Any:
    """JSON has no decimals, and no NaN."""
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _csv_cell(value: Any) -> Any:
    return json.dumps(_plain(value), default=str) if isinstance(value, list | dict) else value


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return printable(str(value))


def _print_markdown(records: Records, columns: Sequence[str], title: str | None) -> None:
    def line(cells: Sequence[str]) -> str:
        escapes = str.maketrans({"|": "\\|", "<": "&lt;", "[": "\\[", "\n": "<br>"})
        return "| " + " | ".join(cell.translate(escapes) for cell in cells) + " |"

    if title:
        print(f"### {title}\n")
    print(line(columns), line(["---"] * len(columns)), sep="\n")
    for record in records:
        print(line([_cell(record.get(name)) for name in columns]))
    print()


def _print_table(records: Records, columns: Sequence[str], title: str | None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    # A log file has no width to fit, and wrapped cells would defeat grep.
    width = None if sys.stdout.isatty() else _UNLIMITED_WIDTH
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        numeric = any(isinstance(record.get(name), int | float | Decimal) for record in records)
        table.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for record in records:
        table.add_row(*(_cell(record.get(name)) for name in columns))
    if title:
        console.print(printable(title), style="bold")
    console.print(table)
    console.print()
