"""A run's `_reductions`: what `reduce` found out about a row, for `explain` to show."""

import re

from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.base import digest
from benchfleet.schemas.evidence import Cause, decode_causes, encode_causes
from benchfleet.schemas.row import Row

REDUCTION_FILE = re.compile(r"_reductions/[0-9a-f]{16}\.json")


def keep_causes(run: RunFolder, row: Row, causes: list[Cause]) -> None:
    run.folder.write(_file_of(row), encode_causes(causes).encode())


def kept_causes(run: RunFolder, row: Row) -> list[Cause]:
    if row.status == "ok" or not run.folder.exists(file := _file_of(row)):
        return []
    try:
        return decode_causes(run.folder.read(file).decode())
    except (ValueError, TypeError):
        run.folder.warn(f"{run.folder.location}/{file} is damaged, and is left out")
        return []


def _file_of(row: Row) -> str:
    """A later attempt at the case may have another fault, and so has another file."""
    return f"_reductions/{digest([row.case_id, row.attempt, str(row.started_at)], 16)}.json"
