"""Reads a CSV file by its header, whatever a spreadsheet or an editor did to it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from benchfleet.scheduler.formats.text import numbers
from benchfleet.scheduler.formats.text.text_file import MAX_CASES, TextFile
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.text import from_cell, without_colours

MAX_LINES = 5 * MAX_CASES
MAX_LINE_LENGTH = 1 << 16
_HEADER_WITHIN_LINES = 50
_LINES_IN_A_ROW = 100
_DELIMITERS = ",;\t|"
_LINE = re.compile(r"(?!\Z)[^\r\n]*(?:\r\n?|\n)?")
# Not `#N/A` or `#REF!`, which a spreadsheet leaves in a cell.
_COMMENT = re.compile(r'\s*"?#(?!N/A|[A-Z/0]+[!?])')

IsHeader = Callable[[Sequence[str]], bool]


@dataclass(slots=True)
class CsvRecord:
    """Columns are named in lower case with underscores, and absent cells are empty."""

    file: TextFile
    where: str
    place: range
    cells: dict[str, str]
    header: Sequence[str] = ()
    decimal_marks: Callable[[], set[str]] = lambda: {"."}

    def text(self, column: str) -> str:
        return from_cell(self.cells.get(column, ""))

    def is_error(self, column: str) -> bool:
        """Says whether a figure was there, until a division or a formula went wrong."""
        return numbers.is_error(self.cells.get(column, ""))

    def number(self, column: str) -> float | None:
        """Returns None for an empty cell, an error, or a word that stands for a failure."""
        if not (text := self.cells.get(column)):
            return None
        try:
            value = numbers.parse(text, self.decimal_marks)
        except ValueError as error:
            raise self.error(f"{column} is '{text[:60]}', {error}") from None
        if value is None and numbers.is_error(text):
            self.file.note("cells", f"{self.where}: {column} is '{text}', so it is left empty")
        return value

    def number_if_any(self, column: str) -> float | None:
        """This is for a column that we do not read, and that may therefore hold anything."""
        try:
            return self.number(column)
        except UserError:
            return None

    def positive(self, column: str) -> float | None:
        """A 0 gives None too, since upstream writes it where it measured nothing."""
        value = self.number(column)
        if value is not None and value < 0:
            raise self.error(f"{column} is {value:g}, but cannot be negative")
        return value or None

    def count(self, column: str) -> int | None:
        value = self.number(column)
        if value is not None and not (0 <= value < 2**63 and value.is_integer()):
            raise self.error(f"{column} is {value:g}, which is not a count")
        return None if value is None else int(value)

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.where}: {cause}")


def column_name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lstrip("#\ufeff").strip().lower())


class CsvFile:
    """It reads below the first line that `is_header` accepts, which `wanted` describes."""

    def __init__(self, file: TextFile, is_header: IsHeader, wanted: str) -> None:
        self.file, self._is_header = file, is_header
        self.lines = [line[0] for line in islice(_LINE.finditer(file.text), MAX_LINES + 1)]
        if len(self.lines) > MAX_LINES:
            raise UserError(f"{file.path}: longer than the limit of {MAX_LINES:,} lines")
        for index, line in enumerate(self.lines):
            if len(line) > MAX_LINE_LENGTH:
                raise self._error(index, f"longer than the limit of {MAX_LINE_LENGTH:,} characters")
        self._start, self.delimiter = self._find_header(wanted)
        self.headings = self._cells(self._start, self.delimiter)
        self.header = self.last_header = self._header_at(self._start, self.headings)
        self._refuse_data_above()

    @cached_property
    def marks(self) -> set[str]:
        """Returns the decimal marks that the file shows itself to use."""
        marks = numbers.decimal_marks(cell for _, cells in self._rows() for cell in cells)
        # Semicolons are what a spreadsheet turns to when the comma is its decimal mark.
        has_commas = any("," in line for line in self.lines[self._start + 1 :])
        return marks or ({","} if self.delimiter == ";" and has_commas else set())

    def records(self) -> Iterator[CsvRecord]:
        """They are parsed anew each time, since they take a hundred times the file's size."""
        path, header = str(self.file.path), self.header
        names = set(header) - {""}
        for count, (place, cells) in enumerate(self._rows()):
            if count > MAX_CASES:
                raise UserError(f"{path}: more than the limit of {MAX_CASES:,} rows")
            # Files that were joined end to end repeat their header, not always the same one.
            first = next(filter(None, cells))
            if column_name(first) in names and self._is_header([*map(column_name, cells)]):
                header = self.last_header = self._header_at(place.start, cells)
                continue
            where, named = f"{path}, line {place.start + 1}", dict(zip(header, cells, strict=False))
            record = CsvRecord(self.file, where, place, named, header, lambda: self.marks)
            if any(cells[len(header) :]) or (header[-1] == "" and cells[len(header) - 1 :] > [""]):
                raise record.error(f"{len(cells)} cells, but the header has {len(names)}")
            yield record

    def _find_header(self, wanted: str) -> tuple[int, str]:
        filled = (index for index, line in enumerate(self.lines) if line.strip())
        if not (candidates := list(islice(filled, _HEADER_WITHIN_LINES))):
            raise UserError(f"{self.file.path}: the file is empty, with no header")
        # Some of upstream's headers are comments, but a comment may also just list the columns.
        for index in sorted(candidates, key=lambda k: bool(_COMMENT.match(self.lines[k]))):
            for delimiter in _DELIMITERS:
                if self._is_header([*map(column_name, self._cells(index, delimiter))]):
                    return index, delimiter
        raise self._error(candidates[0], f"no header line {wanted}")

    def _header_at(self, index: int, cells: list[str]) -> list[str]:
        header = [column_name(cell) for cell in cells]
        if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
            raise self._error(index, f"two columns are '{repeated[0]}'")
        return header

    def _refuse_data_above(self) -> None:
        for index, line in enumerate(self.lines[: self._start]):
            cells = [cell for cell in self._cells(index, self.delimiter) if cell]
            has_figure = any(re.fullmatch(r"[\d.,]+", cell) for cell in cells[1:])
            if len(cells) > 2 and has_figure and not _COMMENT.match(line):
                raise self._error(index, f"a row of data above the header (line {self._start + 1})")

    def _cells(self, index: int, delimiter: str) -> list[str]:
        return next(_parse(iter([self.lines[index]]), delimiter))

    def _rows(self) -> Iterator[tuple[range, list[str]]]:
        taken: list[int] = []

        def lines() -> Iterator[str]:
            """The reader asks for a second line for one row only from inside quotes."""
            for index in range(self._start + 1, len(self.lines)):
                line = self.lines[index]
                if len(taken) > _LINES_IN_A_ROW:
                    break
                if taken or not ("#" in line and _COMMENT.match(line.lstrip(self.delimiter))):
                    taken.append(index)
                    yield line
            if taken:
                raise csv.Error

        try:
            for cells in _parse(lines(), self.delimiter):
                if any(cells):
                    yield range(taken[0], taken[-1] + 1), cells
                taken.clear()
        except csv.Error:
            raise self._error(taken[0], "a quote is opened and never closed") from None

    def _error(self, index: int, cause: str) -> UserError:
        return UserError(f"{self.file.path}, line {index + 1}: {cause}")


def _parse(lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    # Colours go first, since their codes hold semicolons.
    rows = csv.reader(map(without_colours, lines), delimiter=delimiter, skipinitialspace=True)
    return ([cell.strip() for cell in cells] for cells in rows)


def read_records(file: TextFile, required: set[str]) -> Iterator[CsvRecord]:
    """Returns the lines below the first that names all the `required` columns."""
    wanted = f"with the columns {', '.join(sorted(required))}"
    return CsvFile(file, required.issubset, wanted).records()
