"""A table of the command line as the page takes it, and the words that a filter looks in."""

from collections.abc import Iterable, Sequence

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.tables import Column, filled
from benchfleet.schemas.row import Row
from benchfleet.schemas.status import FAILURES
from benchfleet.schemas.text import as_text

# What the page does with a line, besides showing its cells.
_EXTRAS = ("words", "suspect", "opens", "trend")


def table(columns: Sequence[Column], records: Sequence[Record]) -> Record:
    """The page formats no cell itself. It gets each one's text, and what it sorts by."""
    columns = filled(columns, records)
    return {
        "titles": [column.title for column in columns],
        "outcomes": [column.title for column in columns if column.is_outcome],
        "lines": [
            {
                "cells": [as_text(column.shown(record)) for column in columns],
                "order": [column.order(record) for column in columns],
                **{key: record[key] for key in _EXTRAS if record.get(key)},
            }
            for record in records
        ],
    }


def words(name: str, setting: str | None, *more: str | None) -> list[str]:
    return [word for word in (name, *(setting or "").split(), *more) if word]


def outcome_words(row: Row) -> list[str]:
    """`failed` finds every kind of failure, as the headline counts them."""
    found = [row.status, row.status in FAILURES and "failed", row.suspect and "suspect"]
    found += [row.headline if row.status != "ok" else None]
    return [word for word in found if isinstance(word, str)]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def joined(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(word for one in lists for word in one))
