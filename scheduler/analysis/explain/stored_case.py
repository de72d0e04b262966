"""A row, with whatever evidence its run has. An old or imported one has none."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from benchfleet.scheduler.store.evidence import EvidenceFolder
from benchfleet.schemas.evidence import CaseEvidence, Environment
from benchfleet.schemas.row import Row

T = TypeVar("T")


@dataclass(frozen=True)
class StoredCase:
    row: Row
    files: EvidenceFolder | None

    @cached_property
    def environment(self) -> Environment | None:
        return self._value(self.row.environment_id, Environment)

    @cached_property
    def evidence(self) -> CaseEvidence | None:
        return self._value(self.row.evidence_id, CaseEvidence)

    @cached_property
    def call_counts(self) -> dict[str, int] | None:
        return self._value(self.row.call_counts_id, dict[str, int])

    @cached_property
    def diffs(self) -> dict[str, str]:
        """A comparison has one for each file that differs between its arms."""
        return self._value(self.row.diffs_id, dict[str, str]) or {}

    def code(self, file_id: str) -> list[str]:
        return ((self.files and self.files.text(file_id)) or "").split("\n")

    def _value(self, file_id: str | None, kind: type[T]) -> T | None:
        return self.files.value(file_id, kind) if self.files else None
