"""Rows to Parquet bytes, and Parquet files to one dataset."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from scheduler.store.folder import Folder
from schemas.arrow import ROW_SCHEMA, VERSION_KEY
from schemas.errors import UserError
from schemas.plan import FORMAT_VERSION


def encode(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    # A query over many runs spends its time on footers, and statistics are half of each.
    pq.write_table(table, buffer, compression="zstd", write_statistics=["run_id", "model"])
    return bytes(buffer.getvalue())


def read(folder: Folder, name: str, columns: Sequence[str] = ()) -> pa.Table:
    """One file under today's schema: columns that were added since it was written are null."""
    schema = schema_of(columns)
    with naming_damage(f"{folder.location}/{name}"):
        file = pq.ParquetFile(pa.BufferReader(folder.read(name)))
        table = file.read(list(columns) or None, use_threads=False)
    version = (table.schema.metadata or {}).get(VERSION_KEY, FORMAT_VERSION)
    check_version(int(version), f"{folder.location}/{name}")
    present = set(table.schema.names)
    arrays = [table[f.name] if f.name in present else pa.nulls(len(table), f.type) for f in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def schema_of(columns: Sequence[str]) -> pa.Schema:
    return pa.schema(map(ROW_SCHEMA.field, columns)) if columns else ROW_SCHEMA


def concatenate(tables: Sequence[pa.Table], columns: Sequence[str] = ()) -> pa.Table:
    return pa.concat_tables(tables) if tables else pa.Table.from_batches([], schema_of(columns))


def with_run_id(table: pa.Table, run_id: str) -> pa.Table:
    run_ids = pa.repeat(run_id, len(table))
    return table.set_column(table.schema.get_field_index("run_id"), "run_id", run_ids)


def check_version(version: int, file: str) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{file} has format version {version}, and this benchfleet reads up to "
            f"{FORMAT_VERSION}: upgrade benchfleet"
        )


@contextmanager
def naming_damage(file: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        raise UserError(f"{file} is not a readable Parquet file: {error}") from error
