"""A copy of many runs' rows in a few files, since opening each run's own is most of a query.

It is only ever a copy. A file of it names the row files that it was made from, and is used only
while every one of those is still all that its run has.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from benchfleet.scheduler.store import parquet
from benchfleet.scheduler.store.folder import Folder
from benchfleet.schemas.base import digest
from benchfleet.schemas.errors import UserError

INDEX = "_index"
FEWEST_RUNS = 32

_COLUMNS = parquet.WITHOUT_SAMPLES
# Not `.parquet`, which a plain reader would take for more rows.
_OURS = re.compile(r"[0-9a-f]{16}\.index")
_SOURCES_KEY = b"benchfleet.sources"
_MOST_RUNS = 256
_ROWS_PER_GROUP = 50_000


def usable(results: Folder, row_files: Collection[str]) -> dict[str, list[str]]:
    """Its files, each with the row files that it stands for. All paths are from `results`."""
    folder, left, found = results / INDEX, set(row_files), {}
    names = _names(folder)
    for name, sources in zip(names, folder.map(lambda n: _sources(folder, n), names), strict=True):
        if sources and left.issuperset(sources):
            found[f"{INDEX}/{name}"] = sources
            left.difference_update(sources)
    return found


def update(results: Folder, row_files: Collection[str]) -> None:
    """Drops what is out of date, and adds the runs that it lacks once there are enough."""
    kept = usable(results, row_files)
    if len(set(row_files).difference(*kept.values())) >= FEWEST_RUNS:
        # Each file costs a query milliseconds, so one that has room is made again with them.
        kept = {name: sources for name, sources in kept.items() if len(sources) >= _MOST_RUNS}
    for name in (f"{INDEX}/{name}" for name in _names(results / INDEX)):
        if name not in kept:
            results.delete(name)
    waiting = sorted(set(row_files).difference(*kept.values()))
    while len(waiting) >= FEWEST_RUNS:
        _write(results, waiting[:_MOST_RUNS])
        waiting = waiting[_MOST_RUNS:]


def _names(folder: Folder) -> list[str]:
    return [name for name in folder.files() if _OURS.fullmatch(name)]


def _name_for(sources: list[str]) -> str:
    """Another release's has other columns, and so another name."""
    return f"{digest([sources, _COLUMNS], 16)}.index"


def _sources(folder: Folder, name: str) -> list[str]:
    """None if it is damaged, or has just been dropped."""
    with suppress(OSError, pa.ArrowException, ValueError, KeyError, TypeError):
        marks = pq.read_metadata(f"{folder.path}/{name}", filesystem=folder.filesystem).metadata
        sources: list[str] = json.loads(marks[_SOURCES_KEY])
        if _name_for(sources) == name:
            return sources
    return []


def _write(results: Folder, candidates: list[str]) -> None:
    buffer, sources = pa.BufferOutputStream(), []

    def tables() -> Iterator[pa.Table]:
        for path in candidates:
            run, _, name = path.rpartition("/")
            # Damage is reported to whoever reads that run.
            with suppress(UserError):
                table = parquet.decode(results.read(path), run, name, _COLUMNS)
                if table is not None:
                    sources.append(path)
                    yield table

    schema, group = parquet.schema_of(_COLUMNS), []
    with pq.ParquetWriter(buffer, schema, compression="zstd") as writer:
        for table in tables():
            group.append(table)
            if sum(map(len, group)) >= _ROWS_PER_GROUP:
                writer.write_table(parquet.concatenate(group))
                group = []
        writer.write_table(parquet.concatenate(group, _COLUMNS))
        writer.add_key_value_metadata({_SOURCES_KEY: json.dumps(sources)})
    results.write(f"{INDEX}/{_name_for(sources)}", bytes(buffer.getvalue()))
