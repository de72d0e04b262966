"""Reads a CSV file by its header, whatever a spreadsheet or an editor did to it."""

import codecs
import csv
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

from schemas.errors import UserError

MAX_BYTES = 64 << 20
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
_NOT_MEASURED = {"", "nan", "n/a", "na", "#n/a", "null", "none", "-"}


@dataclass(frozen=True)
class Record:
    """One line. Columns are named in lower case with underscores; absent cells are empty."""

    file: Path
    line: int
    cells: dict[str, str]
    decimal_comma: bool

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> float | None:
        """None for an empty cell, or for a word that stands for a failure."""
        text = self.text(column)
        if text.lower() in _NOT_MEASURED or re.fullmatch(r"[A-Za-z][A-Za-z_ ]*", text):
            return None
        try:
            value = float(text.replace(",", ".") if self.decimal_comma else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is '{text}', which is not a plain number")
        return value

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.file}, line {self.line}: {cause}")


def column_name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lstrip("#").strip().lower())


def read_records(path: Path, required: set[str]) -> list[Record]:
    """The lines below the first that names all the `required` columns."""
    lines = list(io.StringIO(_read_text(path), newline=""))
    start, delimiter, header = _find_header(path, lines, required)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    records = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells[0].startswith("#") or [*map(column_name, cells)] == header:
                continue
            named = dict(zip(header, cells, strict=False))
            record = Record(path, start + 1 + reader.line_num, named, delimiter != ",")
            if any(cells[len(header) :]):
                raise record.error(f"{len(cells)} cells, but the header has {len(header)}")
            records.append(record)
    except csv.Error as error:
        raise UserError(f"{path}, line {start + 1 + reader.line_num}: {error}") from error
    return records


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if utf16 else ["utf-8-sig", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise UserError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252")


def _find_header(path: Path, lines: list[str], required: set[str]) -> tuple[int, str, list[str]]:
    filled = [(index, line) for index, line in enumerate(lines) if line.strip()]
    for index, line in filled[:_HEADER_WITHIN_LINES]:
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True))
            header = [column_name(cell) for cell in cells]
            if required <= set(header):
                if repeated := [name for name in header if name and header.count(name) > 1]:
                    raise UserError(f"{path}, line {index + 1}: two columns are '{repeated[0]}'")
                return index, delimiter, header
    raise UserError(f"{path}: no header line with the columns {', '.join(sorted(required))}")
