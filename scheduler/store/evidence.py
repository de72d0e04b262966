"""A run's `_evidence`: files that are named after their content, and that rows refer to by id."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from benchfleet.scheduler.store.folder import Folder
from benchfleet.schemas.evidence import CaseEvidence
from benchfleet.schemas.masking import mask, mask_within
from benchfleet.schemas.row import Row

T = TypeVar("T")

EVIDENCE = "_evidence"
_ID_COLUMNS = (
    "spec_id",
    "environment_id",
    "evidence_id",
    "call_counts_id",
    "baseline_row_id",
    "diffs_id",
)


class EvidenceFolder:
    """A file that is gone or damaged reads as None, since its row is still true without it."""

    def __init__(self, run: Folder, learn_secrets: Callable[[], None]) -> None:
        self._folder, self._learn_secrets = run / EVIDENCE, learn_secrets

    def add(self, compressed: Mapping[str, bytes]) -> None:
        for file_id, content in compressed.items():
            if not self._folder.exists(f"{file_id}.gz"):
                self._folder.write(f"{file_id}.gz", content)

    def text(self, file_id: str | None) -> str | None:
        return (text := self._as_stored(file_id)) and mask(text)

    def _as_stored(self, file_id: str | None) -> str | None:
        self._learn_secrets()
        if (content := self._compressed(file_id)) is None:
            return None
        try:
            return gzip.decompress(content).decode()
        except (OSError, EOFError, ValueError, zlib.error):
            self._warn_of(file_id)
            return None

    def value(self, file_id: str | None, kind: type[T]) -> T | None:
        try:
            text = self._as_stored(file_id)
            text = text and json.dumps(mask_within(json.loads(text)))
            found: T | None = _adapter(kind).validate_json(text) if text else None  # type: ignore[arg-type]
        except ValueError:
            self._warn_of(file_id)
            return None
        return found

    def of_rows(self, rows: Iterable[Row]) -> dict[str, bytes]:
        """Returns all the files that the rows refer to, in the form that `add` takes."""
        ids: set[str | None] = set()
        for row in rows:
            if row.evidence_id not in ids and (case := self.value(row.evidence_id, CaseEvidence)):
                ids.update(graph.code for graph in case.graphs)
            ids.update(getattr(row, column) for column in _ID_COLUMNS)
        return {one: content for one in ids if one and (content := self._compressed(one))}

    def _compressed(self, file_id: str | None) -> bytes | None:
        is_there = file_id and file_id.isalnum() and self._folder.exists(f"{file_id}.gz")
        return self._folder.read(f"{file_id}.gz") if is_there else None

    def _warn_of(self, file_id: str | None) -> None:
        self._folder.warn(f"{self._folder.location}/{file_id}.gz is damaged, and is left out")


@cache
def _adapter(kind: type[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
