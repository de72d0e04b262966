"""Tells a run from a copy of it, or a link to it, whatever their folders are called."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchfleet.scheduler.store import parquet, row_files
from benchfleet.scheduler.store.folder import Folder
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.errors import UserError


def without_copies(folder: Folder, runs: Sequence[RunFolder]) -> list[RunFolder]:
    """Returns one folder for each run in `folder`. The others become its `copies`."""
    folder.map(lambda run: run.marks, runs)
    marked: dict[object, list[RunFolder]] = defaultdict(list)
    for run in runs:
        for mark in run.marks:
            marked[mark].append(run)
    # Rows are read only for the few runs that have a mark in common.
    alike = {run for sharing in marked.values() if len(sharing) > 1 for run in sharing}
    originals: list[RunFolder] = []
    for run in sorted(alike, key=_claim):
        if original := next((one for one in originals if _is_copy(run, one)), None):
            original.copies.append(run)
            if run.folder.real_path != original.folder.real_path:
                folder.warn(f"{run.folder.location} is left out, as a copy of {original.run_id}")
        else:
            originals.append(run)
    return [run for run in runs if run not in alike or run in originals]


def have_same_rows(one: RunFolder, other: RunFolder) -> bool:
    """Says whether to judge one by the other would set a measurement against itself."""
    if one.folder.real_path == other.folder.real_path:
        return True
    return bool(one.marks & other.marks and _last_attempts(one) & _last_attempts(other))


def _is_copy(run: RunFolder, original: RunFolder) -> bool:
    # A folder that was moved during its run has the marks of the new one, but other rows.
    ours = _attempts(run)
    return bool(run.marks & original.marks and (not ours or ours & _attempts(original)))


def _claim(run: RunFolder) -> tuple[int, bool, bool, int, str]:
    """The folder with the least key stands for its run: the fullest, and then the first written."""
    is_link = run.folder.is_local and Path(run.folder.path).is_symlink()
    is_renamed = True
    with suppress(UserError):
        is_renamed = run.run_id not in parquet.values(run.table(["run_id"])["run_id"])
    return -len(_attempts(run)), is_link, is_renamed, len(run.run_id), run.run_id


def _last_attempts(run: RunFolder) -> set[row_files.AttemptKey]:
    return set(row_files.keys(run.table(row_files.ATTEMPT_COLUMNS)))


def _attempts(run: RunFolder) -> set[row_files.AttemptKey]:
    # Damage is reported to whoever reads that run.
    with suppress(UserError):
        _, last, earlier = row_files.read_all(run.folder)
        return {*row_files.keys(last), *row_files.keys(earlier)}
    return set()
