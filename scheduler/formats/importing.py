"""Finds other tools' files, reads each by what it holds, and stores it as a run, once."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from benchfleet.scheduler.formats.dashboard import read_dashboard
from benchfleet.scheduler.formats.file_names import FileSeries, date_in, series_in
from benchfleet.scheduler.formats.foreign import Columns, ForeignFile
from benchfleet.scheduler.formats.pytest_benchmark import read_pytest_benchmark
from benchfleet.scheduler.formats.text.csv_table import CsvFile
from benchfleet.scheduler.formats.text.json_file import cell, read_values
from benchfleet.scheduler.formats.text.text_file import TextFile, decode, read_bytes
from benchfleet.scheduler.formats.upstream import precisions, release_summary
from benchfleet.scheduler.formats.upstream.tables import read_table, table_with, with_header
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import ORIGIN, PLAN, ImportedRun, RunFolder
from benchfleet.schemas.row import Row
from benchfleet.schemas.run import Origin

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
_JSON_START = re.compile(r"\s*(\{|\[\s*[\[\]{])")
_HEADERS = (
    "that we know. It needs `name` with `speedup`, `abs_latency`, `accuracy` or a column for each "
    "precision; `Case Name` with `Execution Time`; or `Benchmark` with a column for each release"
)


@dataclass(frozen=True)
class ImportOutcome:
    """`rows` counts those that were added."""

    rows: int
    known: bool
    dated: bool
    warnings: list[str]


def find_files(paths: Iterable[Path]) -> tuple[list[Path], list[str]]:
    """Returns the files in natural order, and a complaint for each unreadable folder."""
    found: list[Path] = []
    problems: list[OSError] = []
    for path in paths:
        found += sorted(_walk(path, problems), key=_naturally) if path.is_dir() else [path]
    return [*dict.fromkeys(found)], [f"{error.filename}: {error.strerror}" for error in problems]


def _walk(top: Path, problems: list[OSError]) -> Iterator[Path]:
    for folder, folders, names in os.walk(top, onerror=problems.append):
        if PLAN in names or ORIGIN in names:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        present = set(names)
        for path in (Path(folder, name) for name in names if not name.startswith((".", "~$"))):
            # Beside each CSV, upstream writes the same figures as JSON, and a table of phases.
            copy = path.suffix == ".json" and f"{path.stem}.csv" in present
            beside = copy or path.stem.endswith("_compilation_metrics")
            if path.suffix.lower() in _SUFFIXES and not beside and not path.is_fifo():
                yield path


def _naturally(path: Path) -> list[str]:
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]


def series_of(run: RunFolder) -> FileSeries | None:
    """Only an imported run has one."""
    if isinstance(run, ImportedRun) and not run.origin.accepted:
        return series_in(run.origin.source)
    return None


def to_row(columns: Columns, **origin: object) -> Row:
    return Row.model_validate({"run_id": "", "finished_at": None} | columns | origin)


class Importer:
    def __init__(self, results: Results, date: datetime | None) -> None:
        results.refuse_single_run()
        self._results, self._date = results, date
        ids = (run.run_id for run in results.runs_in_any_order() if isinstance(run, ImportedRun))
        self._known = {run_id.rpartition("-")[2] for run_id in ids}

    def add(self, path: Path) -> ImportOutcome:
        content, folder_name = read_bytes(path), Path(os.path.abspath(path)).parent.name  # noqa: PTH100
        source = f"{folder_name}/{path.name}"
        identity = hashlib.sha256(os.fsencode(source) + b"\0" + content).hexdigest()[:12]
        if identity in self._known:
            return ImportOutcome(0, known=True, dated=True, warnings=[])
        file = read_any(decode(path, content))
        date = self._date or date_in(str(path)) or date_in(folder_name) or file.measured_at
        about = {"imported_from": cell(source), "started_at": date, "finished_at": date}
        runs = [run.rows for run in file.runs if run.rows]
        # The last run has the bare identity, so a file is known only once all of it is stored.
        names = [*(f"{identity}.{k}" for k in range(1, len(runs))), identity]
        prefix = f"import-{date:%Y%m%d}" if date else "import"
        for name, rows in zip(names, runs, strict=False):
            if name not in self._known:
                run = ImportedRun(self._results.folder / f"{prefix}-{name}")
                origin = Origin(source=cell(source), measured_at=date)
                run.store((to_row(row, **about) for row in rows), origin)
                self._known.add(name)
        warnings = file.warnings() if runs else [f"{path}: holds no rows"]
        return ImportOutcome(sum(map(len, runs)), False, date is not None or not runs, warnings)


def read_any(file: TextFile) -> ForeignFile:
    if _JSON_START.match(file.text) or file.path.suffix.lower() in (".json", ".jsonl"):
        values = read_values(file)
        if len(values) == 1 and isinstance(first := values[0][1], dict) and "benchmarks" in first:
            return read_pytest_benchmark(file, first)
        return read_dashboard(file, values)
    csv_file = CsvFile(with_header(file), _is_header, _HEADERS)
    if table := table_with(csv_file.header):
        return read_table(csv_file, table)
    if precisions.is_header(csv_file.header):
        return precisions.read_precisions(csv_file)
    return release_summary.read_release_summary(csv_file)


def _is_header(header: Sequence[str]) -> bool:
    return any(
        knows(header) for knows in (table_with, precisions.is_header, release_summary.is_header)
    )
