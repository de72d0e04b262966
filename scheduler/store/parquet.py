"""Rows as Arrow tables, with a column for each field of `Row`, and those as Parquet files."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import chain
from operator import itemgetter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq

from benchfleet.schemas.errors import UserError
from benchfleet.schemas.plan import FORMAT_VERSION
from benchfleet.schemas.row import Row
from benchfleet.schemas.text import as_utf8

VERSION_KEY = b"benchfleet.format_version"
# The name that a file was written under, which tells it from a copy.
_NAME_KEY = b"benchfleet.file"
# A reader holds a group in memory.
ROWS_PER_GROUP = 4096

_ARROW_TYPES: dict[Any, pa.DataType] = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime: pa.timestamp("us", tz="UTC"),
    list[str]: pa.list_(pa.string()),
    list[int]: pa.list_(pa.int64()),
    list[float]: pa.list_(pa.float64()),
    dict[str, int]: pa.map_(pa.string(), pa.int64()),
    dict[str, float]: pa.map_(pa.string(), pa.float64()),
}


def _arrow_type(annotation: Any) -> pa.DataType:
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = (member for member in get_args(annotation) if member is not NoneType)
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return _ARROW_TYPES[str if get_origin(annotation) is Literal else annotation]


ROW_SCHEMA = pa.schema(
    [(name, _arrow_type(field.annotation)) for name, field in Row.model_fields.items()],
    metadata={VERSION_KEY: str(FORMAT_VERSION)},
)
# They are nearly all of a row's bytes, and few readers want them.
SAMPLES = ("samples_ms", "eager_samples_ms")
WITHOUT_SAMPLES = [name for name in ROW_SCHEMA.names if name not in SAMPLES]


def to_table(rows: Sequence[Row]) -> pa.Table:
    if not rows:
        return concatenate([])
    columns = zip(*map(itemgetter(*ROW_SCHEMA.names), map(vars, rows)), strict=True)
    arrays = [*map(_array, columns, ROW_SCHEMA.types)]
    return pa.Table.from_arrays(arrays, schema=ROW_SCHEMA)


def _array(items: tuple[Any, ...], arrow_type: pa.DataType) -> pa.Array:
    if items.count(None) == len(items):
        return pa.nulls(len(items), arrow_type)
    try:
        return pa.array(items, arrow_type)
    except UnicodeEncodeError:
        return pa.array(_storable(items), arrow_type)


def _storable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if isinstance(value, dict):
        return {as_utf8(key): item for key, item in value.items()}
    return as_utf8(value) if isinstance(value, str) else value


def where(table: pa.Table, wanted: Iterable[bool]) -> pa.Table:
    return table.filter(pa.array(wanted, pa.bool_()))


def to_rows(table: pa.Table) -> list[Row]:
    # Most columns are empty, and converting them would take most of the time.
    known = filter(Row.model_fields.__contains__, table.column_names)
    names = [name for name in known if table[name].null_count < len(table)]
    lines = zip(*(values(table[name]) for name in names), strict=True)
    return [Row(**{"finished_at": None} | dict(zip(names, line, strict=True))) for line in lines]


def values(column: pa.ChunkedArray) -> list[Any]:
    if column.null_count == len(column):
        return [None] * len(column)
    # Most columns of a run hold one value throughout, and converting it once is much quicker.
    is_alike = len(column) > 1 and column.slice(1).equals(column.slice(0, len(column) - 1))
    if is_alike and not pa.types.is_nested(column.type):
        return values(column.slice(0, 1)) * len(column)
    if pa.types.is_timestamp(column.type) and column.type.tz in ("UTC", "Etc/UTC"):
        # To convert a zone, pyarrow would import pandas and need a database of zones.
        times = column.cast(pa.timestamp(column.type.unit)).to_pylist()
        return [time and time.replace(tzinfo=UTC) for time in times]
    has_maps = "map<" in str(column.type)
    return list(column.to_pylist(maps_as_pydicts="strict" if has_maps else None))


def encode(tables: Iterable[pa.Table], name: str, to_keep: bool = True) -> bytes:
    """Encodes the file that will be called `name`. One not `to_keep` awaits compaction."""
    buffer, rest = pa.BufferOutputStream(), iter(tables)
    first = next(rest, concatenate([]))
    schema = first.schema.with_metadata(ROW_SCHEMA.metadata | {_NAME_KEY: name})
    # A query over many runs spends its time on footers, and statistics are half of each.
    options: dict[str, Any] = {"compression": "zstd", "write_statistics": ["run_id", "model"]}
    if not to_keep:
        # The driver would spend most of its time on these.
        options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(buffer, schema, write_page_checksum=True, **options) as writer:
        for table in chain([first], rest):
            writer.write_table(table, row_group_size=ROWS_PER_GROUP)
    return bytes(buffer.getvalue())


def decode(content: bytes, place: str, name: str, columns: Sequence[str] = ()) -> pa.Table | None:
    """Returns None unless we wrote the file under that name. Columns added since then are null.

    Those that a later release added are kept, so that compaction does not lose them.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        marks = file.metadata.metadata or {}
        if VERSION_KEY not in marks or marks.get(_NAME_KEY, name.encode()) != name.encode():
            return None
        check_version(int(marks[VERSION_KEY]), f"{place}/{name}")
        table = file.read(
            list(columns) or None, use_threads=file.metadata.num_rows > ROWS_PER_GROUP
        )
        found = dict(zip(table.column_names, table.columns, strict=True))
        fields = [*schema_of(columns), *(f for f in table.schema if f.name not in Row.model_fields)]
        arrays = [
            found[f.name] if f.name in found else pa.nulls(len(table), f.type) for f in fields
        ]
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields, ROW_SCHEMA.metadata))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{place}/{name} is not a readable Parquet file: {error}") from error


def schema_of(columns: Sequence[str]) -> pa.Schema:
    return pa.schema(map(ROW_SCHEMA.field, columns)) if columns else ROW_SCHEMA


def concatenate(tables: Sequence[pa.Table], columns: Sequence[str] = ()) -> pa.Table:
    if not tables:
        return pa.Table.from_batches([], schema_of(columns))
    return pa.concat_tables(tables, promote_options="default")


def with_run_id(table: pa.Table, run_id: str) -> pa.Table:
    run_ids = pa.repeat(run_id, len(table))
    return table.set_column(table.schema.get_field_index("run_id"), "run_id", run_ids)


def check_version(version: int, file: str) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{file} has format version {version}, and this benchfleet reads up to "
            f"{FORMAT_VERSION}: upgrade benchfleet"
        )
