"""Rows to Parquet bytes, and Parquet files to one dataset."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from scheduler.store.folder import Folder
from schemas.arrow import ROW_SCHEMA, VERSION_KEY
from schemas.errors import UserError
from schemas.plan import FORMAT_VERSION


def encode(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd")
    return bytes(buffer.getvalue())


def read(folder: Folder, name: str) -> pa.Table:
    """One file under today's schema: columns that were added since it was written are null."""
    with naming_damage(f"{folder.location}/{name}"):
        table = pq.ParquetFile(pa.BufferReader(folder.read(name))).read(use_threads=False)
    version = (table.schema.metadata or {}).get(VERSION_KEY, FORMAT_VERSION)
    check_version(int(version), f"{folder.location}/{name}")
    columns = [
        table[field.name] if field.name in table.schema.names else pa.nulls(len(table), field.type)
        for field in ROW_SCHEMA
    ]
    return pa.table(columns, schema=ROW_SCHEMA)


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
