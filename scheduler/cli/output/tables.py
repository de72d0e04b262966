"""Prints records as a table, CSV, JSON or Markdown."""

import csv
import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain, zip_longest
from typing import Any

from pydantic_core import to_json
from rich.cells import cell_len

from benchfleet.schemas.text import as_cell, as_text, as_utf8, without_controls

Records = Sequence[Mapping[str, Any]]
# Some rows, as a list of values for each column.
Batch = Sequence[Sequence[Any]]

# An underscore inside a word, as in most names, means nothing to Markdown.
_MARKUP = re.compile(r"[\\|\[`*~$&]|(?<!\w)_+|_+(?!\w)")
_GAP = "  "


def print_records(
    records: Records, output_format: str, columns: Sequence[str] = (), title: str | None = None
) -> None:
    """`columns` defaults to every key. A `title` is for people, so CSV and JSON leave it out."""
    if output_format == "json":
        _print_json(records)
        return
    columns = columns or list(dict.fromkeys(key for record in records for key in record))
    batch = [[record.get(name) for record in records] for name in columns]
    print_batches(columns, [batch], output_format, title)


def print_batches(
    columns: Sequence[str], batches: Iterable[Batch], output_format: str, title: str | None = None
) -> None:
    """It holds only one batch at a time."""
    if output_format == "json":
        rows = (row for batch in batches for row in _rows(batch))
        _print_json(dict(zip(columns, row, strict=True)) for row in rows)
    elif output_format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(as_cell, columns))
        for batch in batches:
            writer.writerows(_rows(map(_for_csv, batch)))
    elif output_format == "markdown":
        if title:
            print(f"### {markdown_text(title)}\n")
        body = (row for batch in batches for row in _rows(batch))
        for row in chain([columns, ["---"] * len(columns)], body):
            print(f"| {' | '.join(markdown_text(as_text(value)) for value in row)} |")
        print()
    else:
        _print_table(columns, iter(batches), title and without_controls(title))


def filled_columns(records: Records) -> list[str]:
    keys = records[0] if records else ()
    return [key for key in keys if any(record[key] is not None for record in records)]


def markdown_text(text: str) -> str:
    escaped = _MARKUP.sub(lambda found: "".join(f"\\{c}" for c in found[0]), text)
    return without_controls(escaped).replace("<", "&lt;").replace("\n", "<br>")


def _rows(columns: Iterable[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
    return zip(*columns, strict=True)


def _plain(value: Any) -> Any:
    """Converts the value to the types that JSON has."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, dict):
        return {as_utf8(str(key)): _plain(item) for key, item in value.items()}
    return [*map(_plain, value)] if isinstance(value, list | tuple) else as_utf8(str(value))


def _json(value: Any, indent: int | None = None) -> str:
    """Unlike the standard module, this writes NaN as null, which every reader takes."""
    return to_json(_plain(value), indent=indent, inf_nan_mode="null", ensure_ascii=True).decode()


def _print_json(records: Iterable[Mapping[str, Any]]) -> None:
    before = "["
    for record in records:
        print(before, textwrap.indent(_json(dict(record), indent=2), "  "), sep="\n", end="")
        before = ","
    print("[]" if before == "[" else "\n]")


def _for_csv(values: Sequence[Any]) -> list[Any]:
    def cell(value: Any) -> Any:
        if isinstance(value, list | dict):
            return json.dumps(json.loads(_json(value)))
        return as_cell(value) if isinstance(value, str) else value

    return [None if value is None else cell(value) for value in values]


def _print_table(columns: Sequence[str], batches: Iterator[Batch], title: str | None) -> None:
    """A log has no width to fit, and wrapped cells would defeat grep, so only a terminal wraps."""
    first: Batch = next(batches, [[] for _ in columns])
    numeric = [any(isinstance(v, int | float | Decimal) for v in values) for values in first]
    names, wraps = [without_controls(name) for name in columns], sys.stdout.isatty()
    widths = [*map(cell_len, names)]

    def print_row(cells: Sequence[str]) -> None:
        parts = map(_wrapped, cells, widths) if wraps else ([cell] for cell in cells)
        for line in zip_longest(*parts, fillvalue=""):
            print(_GAP.join(map(_padded, line, widths, numeric)).rstrip())

    if title:
        print(title)
    for batch in chain([first], batches):
        texts = [[as_text(value).replace("\n", " ") for value in values] for values in batch]
        widths[:] = (max([w, *map(cell_len, some)]) for w, some in zip(widths, texts, strict=True))
        room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
        while wraps and sum(widths) > max(room, len(widths)):
            widths[widths.index(max(widths))] -= 1
        if batch is first:
            print_row(names)
            print("-" * (sum(widths) + len(_GAP) * (len(widths) - 1)))
        for row in _rows(texts):
            print_row(row)
    print()


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(1, width), break_on_hyphens=False) or [""]


def _padded(text: str, width: int, on_the_left: bool) -> str:
    room = " " * (width - cell_len(text))
    return room + text if on_the_left else text + room
