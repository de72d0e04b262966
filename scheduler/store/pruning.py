"""Which files of a results folder may go, and removing them. Only our own are ever named."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Literal

from pyarrow import fs

from benchfleet.scheduler.store import parquet, row_files
from benchfleet.scheduler.store.evidence import EVIDENCE
from benchfleet.scheduler.store.folder import Folder
from benchfleet.scheduler.store.heartbeat import heartbeat_file, heartbeats
from benchfleet.scheduler.store.reductions import REDUCTION_FILE
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import INVOCATIONS, ORIGIN, PLAN, ImportedRun, RunFolder
from benchfleet.schemas.errors import UserError

Droppable = Literal["logs", "traces", "runs"]

_DAY_S = 86400
# A driver on another machine may be cut off or suspended, and come back.
_SILENT_FOR_GOOD_S = _DAY_S
_LINK_DEPTH = 3
_EVIDENCE_FILE = re.compile(rf"{EVIDENCE}/[0-9a-f]{{16}}\.gz")
_PATH_COLUMNS = {"log_path": "_logs/", "trace_path": "_traces/", "debug_path": "_debug/"}


@dataclass(frozen=True)
class PruneRules:
    drop: Collection[Droppable]
    keep_last: int = 1
    older_than_days: float | None = None


@dataclass(frozen=True)
class RunFiles:
    run: RunFolder
    age_days: float | None
    # Each file's size. `rest` is in the order in which it can be deleted.
    logs: dict[str, int]
    traces: dict[str, int]
    rest: dict[str, int]
    # Why nothing of it is dropped.
    kept: str | None

    def dropped(self, drop: Collection[Droppable]) -> dict[str, int]:
        kinds = {"logs": self.logs, "traces": self.traces, "runs": self.rest}
        chosen = (files for kind, files in kinds.items() if kind in drop or "runs" in drop)
        return {} if self.kept else {name: n for files in chosen for name, n in files.items()}


def survey(results: Results, rules: PruneRules) -> list[RunFiles]:
    """The oldest run comes first. It changes nothing."""
    folders = {run.folder.real_path: run for one in results.runs() for run in (*one.copies, one)}
    linked = _link_targets(results.folder)
    found, counted = [], 0
    for run in reversed(folders.values()):
        age_days = None
        try:
            age_days = _age_days(run)
            logs, traces, rest, run_ids = _our_files(run)
            kept = _protection(run, run_ids, linked)
        except UserError as error:
            run.folder.warn(f"run {run.run_id} is left as it is: {error}")
            logs, traces, rest, kept = {}, {}, {}, "it is damaged"
        # A baseline or a copy must not use up the places of the runs that the user means.
        counted += kept is None
        if not kept and counted <= rules.keep_last:
            kept = "the latest" if rules.keep_last == 1 else f"among the last {rules.keep_last}"
        if not kept and age_days is None and rules.older_than_days:
            kept = "its age is not known"
        if not kept and (age_days or 0) < (rules.older_than_days or 0):
            kept = f"not older than {rules.older_than_days:g} days"
        found.append(RunFiles(run, age_days, logs, traces, rest, kept))
    return found[::-1]


def remove(files: RunFiles, drop: Collection[Droppable]) -> None:
    """If this is cut short, the folder is still a run, and the next `prune` finishes."""
    folder, names = files.run.folder, files.dropped(drop)
    folder.map(folder.delete, [name for name in names if name not in files.rest])
    for name in filter(files.rest.__contains__, names):
        folder.delete(name)
    above = {parent for name in names for parent in PurePosixPath(name).parents}
    for inner in sorted(above, key=lambda path: -len(path.parts)):
        _remove_if_empty(folder, str(PurePosixPath(folder.path, inner)))


def _link_targets(results: Folder) -> set[str]:
    """Returns where links lead, and the folders above those places.

    Nothing records a link, so they are looked for in the results, beside them and where we stand.
    """
    if not results.is_local:
        return set()
    places = {Path(results.path), Path(results.path).parent, Path.cwd()}
    links = {Path(results.path), *(link for place in places for link in _links_in(place))}
    targets = {Path(os.path.realpath(link)) for link in links if link.is_symlink()}
    return {str(path) for target in targets for path in (target, *target.parents)}


def _links_in(folder: Path, depth: int = _LINK_DEPTH) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield Path(entry)
            elif depth > 1 and entry.is_dir() and not os.path.ismount(entry):
                yield from _links_in(Path(entry), depth - 1)


def _age_days(run: RunFolder) -> float | None:
    """Age counts from when the run was last added to. It is None if nothing in it has a date."""
    times = [max(pair) for pair in run.dates()]
    if isinstance(run, ImportedRun):
        times = times or [run.origin.stored_at]
    return max(0, (datetime.now(UTC) - max(times)).total_seconds()) / _DAY_S if times else None


def _protection(run: RunFolder, run_ids: set[str], linked: set[str]) -> str | None:
    if run.accepted_cases or (isinstance(run, ImportedRun) and run.origin.accepted):
        return "an accepted baseline"
    for heartbeat in heartbeats(run.folder).values():
        if (state := heartbeat.driver_state()) != "died" and heartbeat.age_s < _SILENT_FOR_GOOD_S:
            return "it is running" if state == "running" else "it may still be running"
    if run.folder.real_path in linked:
        return "a link points to it"
    return "copied or renamed by hand" if run_ids - {run.run_id} else None


def _our_files(run: RunFolder) -> tuple[dict[str, int], dict[str, int], dict[str, int], set[str]]:
    """Returns the run's logs, its traces, its other files, and the run ids that its rows have."""
    folder, columns = run.folder, [*row_files.ATTEMPT_COLUMNS, "run_id", *_PATH_COLUMNS]
    tables = row_files.read(folder, False, columns) | row_files.read(folder, True, columns)
    rows, sizes = parquet.concatenate([*tables.values()], columns), _sizes(folder)
    logs, traces, debug = (
        sorted({path for path in parquet.values(rows[column]) if path and path.startswith(start)})
        for column, start in _PATH_COLUMNS.items()
    )
    traces += [name for path in debug for name in run.debug_files(path)]
    rest = [
        *filter(_EVIDENCE_FILE.fullmatch, sizes),
        *filter(REDUCTION_FILE.fullmatch, sizes),
        *map(heartbeat_file, heartbeats(folder)),
        *tables,
        *(f"{INVOCATIONS}/{one.invocation_id}.json" for one in run.invocations()),
        ORIGIN if isinstance(run, ImportedRun) else PLAN,
    ]

    def present(names: list[str]) -> dict[str, int]:
        return {name: sizes[name] for name in names if name in sizes}

    return present(logs), present(traces), present(rest), {*parquet.values(rows["run_id"])}


def _sizes(folder: Folder) -> dict[str, int]:
    """Only files that are really inside count. A link is the user's, and so is where it leads."""
    if not folder.is_local:
        found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, True, recursive=True))
        return {one.path[len(folder.path) + 1 :]: one.size for one in found if one.is_file}
    sizes = {}
    for above, _, names in os.walk(folder.path):
        for file in (Path(above, name) for name in names):
            with suppress(FileNotFoundError):
                if not file.is_symlink():
                    sizes[str(file.relative_to(folder.path))] = file.stat().st_size
    return sizes


def _remove_if_empty(folder: Folder, path: str) -> None:
    with suppress(OSError):
        if folder.is_local:
            Path(path).rmdir()
        # Arrow leaves an empty object in place of a folder's last file.
        elif not folder.filesystem.get_file_info(fs.FileSelector(path, True)):
            folder.filesystem.delete_dir(path)
