"""Either side of the gate: our results, one run of them, or another tool's file."""

from collections import namedtuple
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchfleet.scheduler.analysis.metrics import METRICS
from benchfleet.scheduler.formats.file_names import FileSeries, series_in
from benchfleet.scheduler.formats.foreign import FileCases, ForeignFile
from benchfleet.scheduler.formats.importing import read_any, series_of, to_row
from benchfleet.scheduler.formats.text.csv_table import CsvRecord
from benchfleet.scheduler.formats.text.text_file import read_text
from benchfleet.scheduler.store.copies import have_same_rows
from benchfleet.scheduler.store.parquet import WITHOUT_SAMPLES, to_rows, values, where
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import ImportedRun, RunFolder
from benchfleet.schemas.case import Case
from benchfleet.schemas.errors import IncompleteError, UserError
from benchfleet.schemas.identity import IDENTITY_COLUMNS, is_comparison
from benchfleet.schemas.masking import mask_within
from benchfleet.schemas.row import Row
from benchfleet.schemas.variants import variant_columns

_COLUMNS = (
    *IDENTITY_COLUMNS,
    *(
        "case_id",
        "model",
        "status",
        "reason",
        "suspect",
        "doubts",
        "flaky",
        "verdict",
        "finished_at",
    ),
    *("failure", "node", "worker", "torch_version", "probe_ms", "probe_noise"),
    *("environment_id", "evidence_id", "code_hash"),
    *("machine_noise", "lanes", "operator", "harness", "total_partitions"),
    *("calls_captured", "unique_graphs", "graph_breaks", "recompiles"),
    *("fallbacks", "cudagraph_skips", "rough_graph_breaks"),
    *(column for metric in METRICS.values() for column in metric.columns),
)
# The part of a row that the gate looks at. A tuple, since there may be 100,000 of them.
if TYPE_CHECKING:
    Entry = Row
else:
    Entry = namedtuple("Entry", _COLUMNS)
_make_entry: Callable[[Iterable[Any]], Entry] = Entry._make  # type: ignore[attr-defined]
identity_of: Callable[[Any], tuple[Any, ...]] = itemgetter(slice(len(IDENTITY_COLUMNS)))


class StoredRun:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.name, self.label = run, run.run_id, f"run {run.run_id}"
        self.accepted = isinstance(run, ImportedRun) and run.origin.accepted
        self.has_only_some = isinstance(run, ImportedRun) and run.origin.has_only_some
        self.series = series_of(run)
        # How many rows of `compare` were left out, once the run has been read.
        self.left_out = 0

    def accepts(self, entry: Entry) -> bool:
        return self.accepted or entry.case_id in self.run.accepted_cases

    @property
    def place(self) -> object:
        return self.run.folder.real_path

    @cached_property
    def entries(self) -> list[Entry]:
        table = self.run.table(_COLUMNS)
        entries = map(_make_entry, zip(*map(values, table.columns), strict=True))
        if table["verdict"].null_count == len(table):
            return list(entries)
        ordinary = [entry for entry in entries if not is_comparison(entry)]
        self.left_out = len(table) - len(ordinary)
        return ordinary

    @property
    def is_comparison(self) -> bool:
        return not self.entries and self.left_out > 0

    def rows(self, case_ids: Collection[str] | None = None, samples: bool = True) -> list[Row]:
        table = self.run.table(() if samples else WITHOUT_SAMPLES)
        if case_ids is not None:
            table = where(table, (one in case_ids for one in values(table["case_id"])))
        return to_rows(table)


class FileRun:
    accepted, has_only_some, is_comparison, left_out = True, False, False, 0

    def __init__(self, path: Path, number: int, cases: FileCases) -> None:
        self.label, self.place, self._cases = str(path), (path.resolve(), number), cases
        self.name = path.name
        self.series: FileSeries | None = series_in(path.name)

    def accepts(self, entry: Entry) -> bool:
        return True

    @property
    def records(self) -> dict[str, CsvRecord]:
        return self._cases.records

    @cached_property
    def entries(self) -> list[Entry]:
        return [*map(_entry, self._cases.rows)]

    def rows(self, case_ids: Collection[str] | None = None, samples: bool = True) -> list[Row]:
        wanted = (one for one in self._cases.rows if case_ids is None or one["case_id"] in case_ids)
        return [to_row(columns, imported_from=self.name) for columns in wanted]


AnyRun = StoredRun | FileRun


def is_same_run(one: AnyRun, other: AnyRun) -> bool:
    if isinstance(one, StoredRun) and isinstance(other, StoredRun):
        return have_same_rows(one.run, other.run)
    return one.place == other.place


def _entry(columns: Mapping[str, Any]) -> Entry:
    return _make_entry(map(columns.get, _COLUMNS))


def _not_run(case: Case) -> Entry:
    setting = case.setting
    columns = {column: getattr(setting, column, None) for column in IDENTITY_COLUMNS} | {
        "case_id": case.case_id,
        "model": case.model,
        **variant_columns(mask_within(setting.switches(setting.device or "cuda"))),
        "status": "not_run",
        "reason": "it was planned, but has no row",
    }
    return _entry(columns)


@dataclass(frozen=True)
class GateSide:
    """`runs` is oldest first."""

    location: str
    runs: list[AnyRun]
    file: ForeignFile | None = None
    warnings: list[str] = field(default_factory=list)

    def latest_run(self) -> AnyRun:
        """A run of `compare` does not count."""
        for run in reversed(self.runs):
            if not run.is_comparison:
                return run
        if self.runs:
            raise IncompleteError(
                f"{self.location} holds only rows of `compare`, which the gate does not judge: "
                "`summary` shows their own verdicts"
            )
        if self.file:
            raise IncompleteError(f"{self.location} holds no run")
        raise IncompleteError(Results(self.location).describe_emptiness())


def open_side(location: str) -> GateSide:
    path = Path(location).expanduser()
    if "://" in location or path.is_dir():
        stored: list[AnyRun] = [StoredRun(run) for run in Results.open(location).runs()]
        if not stored and any(path.glob("*.csv")):
            raise UserError(
                f"{location} holds CSV files but no run: name one file, or `import` the folder"
            )
        return GateSide(location, stored)
    if not path.exists():
        raise UserError(f"{location}: no such file or results folder")
    file = read_any(read_text(path))
    runs: list[AnyRun] = [FileRun(path, k, cases) for k, cases in enumerate(file.runs)]
    return GateSide(location, runs, file, file.warnings())


@dataclass(frozen=True)
class RunScope:
    """It holds the cases that a run answers for. `partition` is set if only one partition ran."""

    entries: list[Entry]
    owns: Callable[[Entry], bool] = lambda _: True
    partition: str | None = None


def scope_of(actual: AnyRun) -> RunScope:
    entries = actual.entries
    if isinstance(actual, FileRun) or isinstance(actual.run, ImportedRun):
        if not (entries and all((one.total_partitions or 1) > 1 for one in entries)):
            return RunScope(entries)
        models = {one.model for one in entries}
        return RunScope(entries, lambda one: one.model in models, "one partition")

    run = actual.run
    started, total = (
        run.started_partitions(),
        max((e.total_partitions or 1 for e in entries), default=1),
    )
    # Checking a large plan takes longer than judging it.
    if len(entries) == run.planned_count() and len(started) >= total:
        return RunScope(entries)
    plan, present = run.plan, {one.case_id for one in entries}
    alone = len(started) == 1 < len(plan.partitions)
    owed = plan.cases_in(started) if alone else plan.cases
    entries = entries + [_not_run(case) for case in owed if case.case_id not in present]
    if not alone:
        return RunScope(entries)
    label = f"partition {min(started)} of {len(plan.partitions)}"
    return RunScope(entries, lambda one: plan.partition_of.get(one.model) in started, label)
