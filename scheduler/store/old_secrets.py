"""Masks, as rows are read, the secrets that earlier releases stored. It changes no file."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from benchfleet.scheduler.store import parquet
from benchfleet.schemas.masking import learn
from benchfleet.schemas.row import FREE_TEXT, Row, masked_value
from benchfleet.schemas.variants import variables_in


def learn_from_plan(content: bytes) -> None:
    def note(fields: dict[str, Any]) -> dict[str, Any]:
        if isinstance(variables := fields.get("env"), dict):
            learn({name: str(value) for name, value in variables.items()})
        return fields

    # Whoever needs the plan itself is told of its damage.
    with suppress(ValueError, RecursionError):
        if b'"env"' in content:
            json.loads(content, object_hook=note)


def learn_from_variants(variants: Iterable[str | None]) -> None:
    for variant in filter(None, set(variants)):
        learn(variables_in(variant))


def free_text_columns(table: pa.Table) -> list[int]:
    """A query may give any name to a column of text."""
    return [
        index
        for index, field in enumerate(table.schema)
        if (field.name in FREE_TEXT or field.name not in Row.model_fields)
        and "string" in str(field.type)
        and table.column(index).null_count < len(table)
    ]


def masked(table: pa.Table) -> pa.Table:
    for index in free_text_columns(table):
        column, field = table.column(index), table.field(index)
        first = column.slice(0, 1)
        # Most hold one value, or a few.
        is_constant = column.slice(1).equals(column.slice(0, len(column) - 1))
        distinct = {repr(one): one for one in parquet.values(first if is_constant else column)}
        shown = {key: masked_value(field.name, one) for key, one in distinct.items()}
        if shown != distinct:
            values = [shown[repr(one)] for one in parquet.values(column)]
            table = table.set_column(index, field, pa.array(values, field.type))
    return table
