"""The Arrow schema of every stored row, with one column for each field of `Row`."""

from datetime import UTC, datetime, timedelta
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import pyarrow as pa

from schemas.plan import FORMAT_VERSION
from schemas.row import Row

VERSION_KEY = b"benchfleet.format_version"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_ARROW_TYPES: dict[Any, pa.DataType] = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime: pa.timestamp("us", tz="UTC"),
    list[str]: pa.list_(pa.string()),
    list[int]: pa.list_(pa.int64()),
    list[float]: pa.list_(pa.float64()),
    dict[str, float]: pa.map_(pa.string(), pa.float64()),
}


def _arrow_type(annotation: Any) -> pa.DataType:
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = (member for member in get_args(annotation) if member is not NoneType)
    return _ARROW_TYPES[str if get_origin(annotation) is Literal else annotation]


ROW_SCHEMA = pa.schema(
    [(name, _arrow_type(field.annotation)) for name, field in Row.model_fields.items()],
    metadata={VERSION_KEY: str(FORMAT_VERSION)},
)


def to_table(rows: list[Row]) -> pa.Table:
    return pa.Table.from_pylist([row.model_dump() for row in rows], schema=ROW_SCHEMA)


def to_rows(table: pa.Table) -> list[Row]:
    # Most columns are empty, and converting them would take most of the time.
    filled = [name for name in table.column_names if table[name].null_count < len(table)]
    table = table.select(filled)
    # By hand, since pyarrow would import pandas to convert a timestamp.
    times = [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
    records = table.drop_columns(times).to_pylist(maps_as_pydicts="strict")
    for name in times:
        ticks = (tick for chunk in table[name].chunks for tick in chunk.view(pa.int64()).tolist())
        for record, tick in zip(records, ticks, strict=True):
            record[name] = None if tick is None else _EPOCH + timedelta(microseconds=tick)
    return [Row(**{"finished_at": None} | record) for record in records]
