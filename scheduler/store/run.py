"""One run's folder: its plan, its invocations, and every attempt at its cases.

Names that start with `_` are invisible to pyarrow and pandas, and only final rows end in
`.parquet`, so a plain reader sees one row for each finished case and nothing else.
"""

import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property

from pydantic import ValidationError

from scheduler.store import parquet
from scheduler.store.folder import Folder
from scheduler.store.plan_file import decode_plan, encode_plan
from schemas.arrow import to_rows, to_table
from schemas.case import Case
from schemas.errors import UserError
from schemas.plan import Plan
from schemas.row import Row
from schemas.run import Invocation

PLAN = "_plan.json"
INVOCATIONS = "_invocations"
SUPERSEDED = "_superseded"


class Run:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.run_id = folder.name

    @cached_property
    def plan(self) -> Plan:
        return decode_plan(self.folder.read(PLAN), f"{self.folder.location}/{PLAN}")

    def invocations(self) -> list[Invocation]:
        folder = self.folder / INVOCATIONS
        try:
            found = [Invocation.model_validate_json(folder.read(name)) for name in folder.files()]
        except ValidationError as error:
            raise UserError(f"{folder.location} holds a damaged file: {error}") from error
        return sorted(found, key=lambda invocation: invocation.started_at)

    def started_at(self) -> datetime:
        times = (invocation.started_at for invocation in self.invocations())
        return min(times, default=datetime.min.replace(tzinfo=UTC))

    def started_partitions(self) -> set[int]:
        return {k for invocation in self.invocations() for k in invocation.partition_ids}

    def row_files(self) -> list[str]:
        return [name for name in self.folder.files() if name.endswith(".parquet")]

    def superseded_files(self) -> list[str]:
        return [f"{SUPERSEDED}/{name}" for name in (self.folder / SUPERSEDED).files()]

    def rows(self) -> list[Row]:
        """Each case's last attempt."""
        return list(_last_attempts(self._read(self.row_files())).values())

    def attempts(self) -> list[tuple[str, Row]]:
        """Every attempt, with the file that holds it."""
        return self._read(self.row_files() + self.superseded_files())

    def missing_cases(self, rows: Iterable[Row]) -> list[Case]:
        """The planned cases that have no row in `rows`, or only a `not_run` one."""
        done = {row.case_id for row in rows if row.status != "not_run"}
        return [case for case in self.plan.cases if case.case_id not in done]

    def begin(self, plan: Plan, invocation: Invocation) -> None:
        if not self.folder.exists(PLAN):
            self.folder.write(PLAN, encode_plan(plan))
        content = invocation.model_dump_json().encode()
        self.folder.write(f"{INVOCATIONS}/{invocation.invocation_id}.json", content)

    def add(self, row: Row, log: str = "", trace: bytes | None = None, final: bool = True) -> Row:
        """Stores an attempt. One that is not final will be retried, and is born superseded."""
        # The random part keeps writers that cannot see each other from sharing a name.
        readable = re.sub(r"[^\w.-]|^[_.]", "-", row.case_id, flags=re.ASCII)[:160]
        stem = f"{readable}-{row.attempt}-{secrets.token_hex(4)}"
        attachments = {
            "log_path": (f"_logs/{stem}.log", log.encode()),
            "trace_path": (f"_traces/{stem}.json.gz", trace),
        }
        for column, (name, content) in attachments.items():
            if content:
                self.folder.write(name, content)
                row = row.model_copy(update={column: name})
        name = f"{stem}.parquet"
        self.folder.write(name if final else superseded_name(name), parquet.encode(to_table([row])))
        return row

    def set_aside_superseded(self, case_ids: Iterable[str]) -> None:
        """Moves the earlier rows of these cases out of a plain reader's way."""
        wanted = set(case_ids)
        stored = self._read(self.row_files())
        last = _last_attempts(stored)
        needed = {
            name for name, row in stored if row.case_id not in wanted or last[row.case_id] is row
        }
        for name in {name for name, _ in stored} - needed:
            self.folder.move(name, superseded_name(name))

    def _read(self, names: list[str]) -> list[tuple[str, Row]]:
        return [(name, row) for name in names for row in to_rows(parquet.read(self.folder, name))]


def superseded_name(name: str) -> str:
    return f"{SUPERSEDED}/{name.removesuffix('.parquet')}.attempt"


def _last_attempts(stored: list[tuple[str, Row]]) -> dict[str, Row]:
    """The same order as the view `results`."""

    def order(row: Row) -> tuple[int, float]:
        return row.attempt, row.finished_at.timestamp() if row.finished_at else 0

    return {row.case_id: row for row in sorted((row for _, row in stored), key=order)}
