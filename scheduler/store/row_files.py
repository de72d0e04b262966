"""The files that hold a run's attempts: which are ours, reading them, and folding them into one.

Nothing here needs a lock, so it holds on S3 too. A file is deleted only once all that it holds is
in a newer one, and readers count each attempt once, so stopping at any point loses nothing.
"""

import re
import secrets
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

import pyarrow as pa

from benchfleet.scheduler.store import parquet
from benchfleet.scheduler.store.folder import Folder
from benchfleet.schemas.base import digest
from benchfleet.schemas.errors import IncompleteError, UserError
from benchfleet.schemas.row import Row
from benchfleet.schemas.text import as_utf8

SUPERSEDED = "_superseded"
IMPORTED = "rows+imported"
# These tell an attempt from every other, wherever it has been copied, and which of them counts.
ATTEMPT_COLUMNS = ("case_id", "attempt", "finished_at", "status")
# `_precedence` in SQL, highest first.
PRECEDENCE_SQL = "status = 'not_run', attempt desc, finished_at desc"

AttemptKey = tuple[str, int, datetime | None, str]

# No case's file has a `+`, so no model's name can be taken for this.
_MANY = r"rows\+([0-9a-f]{16}|imported)"
_STEM = rf"{_MANY}|(merged-|cases\+)[0-9a-f]{{16}}|(?P<case>[\w.-]+-\d+)-[0-9a-f]{{8}}"
_OURS = re.compile(rf"({SUPERSEDED}/)?({_STEM})(?(1)\.attempt|\.parquet)", re.ASCII)


def _precedence(key: AttemptKey) -> tuple[bool, int, float]:
    _, attempt, finished_at, status = key
    return status != "not_run", attempt, finished_at.timestamp() if finished_at else 0


def file_name(stem: str, final: bool = True) -> str:
    return f"{stem}.parquet" if final else f"{SUPERSEDED}/{stem}.attempt"


def stem_for_case(row: Row) -> str:
    # The random part keeps writers that cannot see each other from sharing a name.
    return f"{_case_label(as_utf8(row.case_id), row.attempt)}-{secrets.token_hex(4)}"


def stem_for_several() -> str:
    return f"cases+{secrets.token_hex(8)}"


def _case_label(case_id: str, attempt: int) -> str:
    readable = re.sub(r"[^\w.-]|^[_.]", "-", case_id, flags=re.ASCII)
    return f"{readable[:160]}-{attempt}"


def is_ours(name: str) -> bool:
    return _OURS.fullmatch(name) is not None


def is_compacted(name: str) -> bool:
    return re.match(_MANY, name.rpartition("/")[2]) is not None


def list_names(folder: Folder, final: bool = True) -> list[str]:
    """Returns the files that are named as ours are. Only `read` can tell that they are ours."""

    def listed() -> list[str]:
        if final:
            return [name for name in folder.files() if name.endswith(".parquet")]
        return [f"{SUPERSEDED}/{name}" for name in (folder / SUPERSEDED).files()]

    # A listing that overlaps a compaction can miss both the old files and the new one.
    names, again = listed(), listed()
    while not set(names) <= set(again) or any(map(is_compacted, set(again) - set(names))):
        names, again = again, listed()
    return folder.ours_among(names, is_ours)


def read(folder: Folder, final: bool = True, columns: Sequence[str] = ()) -> dict[str, pa.Table]:
    """Returns our files by name. `columns` must include `ATTEMPT_COLUMNS`."""
    while True:
        names = list_names(folder, final)
        try:
            tables = folder.map(lambda name: _read_if_ours(folder, name, columns), names)
        except UserError:
            if set(names) <= set(list_names(folder, final)):
                raise
        else:
            files = {name: t for name, t in zip(names, tables, strict=True) if t is not None}
            folder.ours_among(names, files.__contains__)
            return files


def _read_if_ours(folder: Folder, name: str, columns: Sequence[str]) -> pa.Table | None:
    table = parquet.decode(folder.read(name), folder.location, name, columns)
    # The first release's files do not hold their own names, but a case's follows from its row.
    if table is not None and (match := _OURS.fullmatch(name)) and match["case"]:
        return table if [_case_label(*key[:2]) for key in keys(table)] == [match["case"]] else None
    return table


def read_all(folder: Folder) -> tuple[dict[str, pa.Table], pa.Table, pa.Table]:
    """Returns our files, the last attempt of each case in them, and the other attempts."""
    # Attempts only ever move from final to superseded, so this order cannot miss one.
    final, superseded = read(folder), read(folder, final=False)
    last = last_attempts(parquet.concatenate(list(final.values())))
    every = parquet.concatenate([*final.values(), *superseded.values()])
    return final | superseded, last, without(every, set(keys(last)))


def write(folder: Folder, stem: str, table: pa.Table, final: bool = True) -> None:
    if len(table):
        name = file_name(stem, final)
        folder.write(name, parquet.encode([table], name, is_compacted(name)))


def add(folder: Folder, last: pa.Table, earlier: pa.Table) -> None:
    stem = f"rows+{secrets.token_hex(8)}"
    write(folder, stem, earlier, final=False)
    write(folder, stem, last)


def keys(table: pa.Table) -> list[AttemptKey]:
    return list(zip(*(parquet.values(table[name]) for name in ATTEMPT_COLUMNS), strict=True))


def last_attempts(table: pa.Table) -> pa.Table:
    ordered = sorted(enumerate(keys(table)), key=lambda pair: _precedence(pair[1]))
    return _take(table, {key[0]: index for index, key in ordered}.values())


def without(table: pa.Table, known: Collection[AttemptKey]) -> pa.Table:
    """Returns one copy of each attempt that is not `known`."""
    return _take(table, {key: i for i, key in enumerate(keys(table)) if key not in known}.values())


def _take(table: pa.Table, indexes: Iterable[int]) -> pa.Table:
    return table.take(pa.array(list(indexes), pa.int64()))


def compact(folder: Folder) -> None:
    """Leaves one file for the rows, and one for superseded attempts."""
    while (len(list_names(folder)) > 1 or len(list_names(folder, False)) > 1) and _fold(folder):
        # Another process may have folded other files at the same moment.
        if sum(map(is_compacted, list_names(folder))) <= 1:
            return


def was_cut_short(folder: Folder) -> bool:
    """It is also true of a compacted run that has gained rows, which is as safe to compact."""
    names = list_names(folder)
    return len(names) > 1 and any(map(is_compacted, names))


def _fold(folder: Folder) -> bool:
    files, last, earlier = read_all(folder)
    if len({name.rpartition("/")[0] for name in files}) == len(files):
        return False
    # Named after its inputs: processes that fold the same files write the same file.
    stem = f"rows+{digest(list(files), 16)}"
    parts = {file_name(stem, final=False): earlier, file_name(stem): last}
    contents = {name: parquet.encode([part], name) for name, part in parts.items() if len(part)}
    decoded = [parquet.decode(content, folder.location, name) for name, content in contents.items()]
    if not _holds(parquet.concatenate(decoded), parquet.concatenate(list(files.values()))):
        folder.warn(f"{folder.location} is not compacted: its files disagree about an attempt")
        return False
    for name, content in contents.items():
        folder.write(name, content)
        (folder / name.rpartition("/")[0]).sync()
        _check_written(folder, name, content)
    folder.map(folder.delete, files)
    return True


def _holds(new: pa.Table, old: pa.Table) -> bool:
    """Says whether every value of every row of `old` is in `new`."""
    places = {key: index for index, key in enumerate(keys(new))}
    wanted = keys(old)
    if not places.keys() >= set(wanted):
        return False
    copies = _take(new, (places[key] for key in wanted))
    # NaN equals nothing, but it prints as itself.
    return all(
        copies[name].equals(old[name])
        or str(copies[name].to_pylist()) == str(old[name].to_pylist())
        for name in old.column_names
    )


def _check_written(folder: Folder, name: str, content: bytes) -> None:
    try:
        if folder.read(name) != content:
            raise IncompleteError(
                f"{folder.location}/{name} does not read back as it was written: delete it. "
                "The files that it was to replace are kept"
            )
    except UserError:
        # If it has gone, another compaction has folded it in turn.
        if folder.exists(name):
            raise
