"""What another tool's file holds, in our columns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

from benchfleet.scheduler.formats.text.csv_table import CsvRecord
from benchfleet.scheduler.formats.text.text_file import MAX_CASES, TextFile
from benchfleet.scheduler.store.upgrade import upgraded_columns
from benchfleet.schemas.base import MAX_NAME_LENGTH, digest
from benchfleet.schemas.identity import CONDITIONS, SETTING_COLUMNS
from benchfleet.schemas.row import Row

Columns = dict[str, Any]

# Values of the column `harness`. Rows that benchfleet measured have none.
DYNAMO = "dynamo"
OPERATORS = "operator_benchmark"
RELEASE = "release-test"
PYTEST = "pytest-benchmark"
TARGET = "speedup-target"

REPEATED = "is repeated; its first row counts"
_NOT_CASES = {"total", "grand total", "average", "geomean", "```"}
# What a case id is a hash of. Stored rows have such ids, so this never changes.
_IN_CASE_ID = ("mode", "kind", "device", "backend", "precision", "variant", "scale", "input_set")
_IDENTITY = [name for name in (*SETTING_COLUMNS, *CONDITIONS) if name != "batch_size"]


@dataclass(frozen=True)
class Revision:
    """It says how a baseline is to change, by case id.

    `sources` has the lines that the new rows were read from, by the new rows' case ids.
    """

    replaced: dict[str, Row]
    added: list[Row]
    removed: set[str]
    sources: dict[str, CsvRecord]


@dataclass
class FileCases:
    """One run's worth of rows, and where in the file each came from.

    A row holds only the columns that are filled. `read_again` gives the file's records.
    """

    read_again: Callable[[], Iterable[CsvRecord]] = tuple
    rows: list[Columns] = field(default_factory=list)
    places: dict[str, list[range]] = field(default_factory=dict)
    _case_ids: dict[tuple[str, str, object], str] = field(default_factory=dict)

    @property
    def records(self) -> dict[str, CsvRecord]:
        case_ids = {places[0]: case_id for case_id, places in self.places.items()}
        return {case_ids[one.place]: one for one in self.read_again() if one.place in case_ids}

    def add(self, columns: Columns, record: CsvRecord) -> None:
        """Of rows that repeat a case, the first counts."""
        name, size = columns["model"], columns.get("batch_size")
        self._check(name, record)
        # Upstream knows an operator's case by its name alone.
        case = columns | {"mode": None} if columns.get("operator") else columns
        (identity, key), known = _keys(*map(case.get, _IDENTITY)), self._case_ids
        # A failure has no batch size, so it repeats the case at any size.
        first = known.get((name, identity, size or "any")) or known.get((name, identity, None))
        if first:
            self.places[first].append(record.place)
            record.file.note("repeated rows", f"{record.where}: {name} {REPEATED}")
            return
        parts = [name, case.get("mode"), case["kind"], key, size, case.get("amp_dtype")]
        case_id = "-".join(map(str, filter(None, parts)))
        case_id += f"-{identity}" * (case_id in self.places)
        known[name, identity, size] = case_id
        known.setdefault((name, identity, "any"), case_id)
        filled = {k: v for k, v in upgraded_columns(columns).items() if v is not None}
        self.rows.append(filled | {"case_id": case_id})
        self.places[case_id] = [record.place]

    def _check(self, name: str, record: CsvRecord) -> None:
        if not name:
            raise record.error("the name is missing")
        # In a file of ours, which has a status, it is a model's name.
        if name.lower() in _NOT_CASES and not record.text("status"):
            raise record.error(f"'{name}' is not a case: remove the line, or start it with #")
        if len(name) > MAX_NAME_LENGTH:
            raise record.error(f"the name is longer than the limit of {MAX_NAME_LENGTH} characters")
        if "\n" in name or "\r" in name:
            raise record.error("the name runs over several lines; is a quote left open?")
        if len(self.rows) == MAX_CASES:
            raise record.error(f"more than the limit of {MAX_CASES:,} cases")


@dataclass(frozen=True)
class ForeignFile:
    """`runs` is oldest first. `revise` rewrites the file's newest run, in the file's own format."""

    file: TextFile
    runs: list[FileCases]
    revise: Callable[[Revision], None]
    measured_at: datetime | None = None

    def warnings(self) -> list[str]:
        return self.file.warnings()


@cache
def _keys(*identity: object) -> tuple[str, str]:
    """Returns a hash of the whole identity, and one of the part that is in a case id."""
    by_name = dict(zip(_IDENTITY, identity, strict=True))
    return digest(identity, 8), digest([by_name[name] for name in _IN_CASE_ID], 8)
