"""One run's folder: its plan, its invocations, and every attempt at its cases.

Names that start with `_` are invisible to pyarrow and pandas, and only final rows end in
`.parquet`, so a plain reader sees one row for each finished case and nothing else.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import count, islice, takewhile
from typing import TypeVar

import pyarrow as pa
from pydantic import BaseModel

from benchfleet.scheduler.store import parquet, row_files, upgrade
from benchfleet.scheduler.store.evidence import EvidenceFolder
from benchfleet.scheduler.store.folder import Folder
from benchfleet.scheduler.store.parquet import to_rows, to_table
from benchfleet.schemas.case import Case
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.masking import mask
from benchfleet.schemas.plan import Plan
from benchfleet.schemas.row import Row
from benchfleet.schemas.run import Acceptance, Invocation, Origin, new_stamp
from benchfleet.schemas.text import as_utf8
from benchfleet.schemas.validation import check_data

S = TypeVar("S", bound=BaseModel)
T = TypeVar("T")

PLAN = "_plan.json"
ORIGIN = "_origin.json"
INVOCATIONS = "_invocations"
ACCEPTANCES = "_accepted"
UNDATED = datetime.min.replace(tzinfo=UTC)
_INVOCATION_FILE = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}\.json")


class RunFolder:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.evidence = folder, EvidenceFolder(folder, self.learn_secrets)
        # The other folders beside it that hold this same run.
        self.copies: list[RunFolder] = []
        self._knows_secrets = False
        self._begun: tuple[Plan, Invocation] | None = None

    @cached_property
    def run_id(self) -> str:
        return self.folder.name

    @cached_property
    def marks(self) -> set[object]:
        """A copy of the run has the same marks, and no other run does. It opens no file."""
        rows = frozenset(row_files.list_names(self.folder))
        return {self.folder.real_path, *self.invocation_files(), *([rows] if rows else [])}

    @cached_property
    def plan(self) -> Plan:
        return decode_plan(self._plan_file(), f"{self.folder.location}/{PLAN}")

    def _plan_file(self) -> bytes:
        if not self.folder.exists(PLAN):
            raise UserError(
                f"{self.folder.location} has lost its {PLAN}, so nothing says which cases it "
                "should have. Put the file back, or name another run; `query` still reads its rows"
            )
        return self.folder.read(PLAN)

    def invocation_files(self) -> list[str]:
        folder = self.folder / INVOCATIONS
        return folder.ours_among(folder.files(), _INVOCATION_FILE.fullmatch)

    def invocations(self) -> list[Invocation]:
        folder = self.folder / INVOCATIONS
        found = [_read_json(folder, name, Invocation) for name in self.invocation_files()]
        return sorted(found, key=lambda invocation: invocation.started_at)

    def dates(self) -> list[tuple[datetime, datetime]]:
        """Returns when it was added to, each with the time that this counts from among other runs.

        Even a damaged run has its place, or the one before it would be taken for the latest.
        """
        with suppress(UserError):
            if found := self.invocations():
                return [(one.started_at, one.counts_from or one.started_at) for one in found]
        stamps = (f"{name[:15]}Z" for name in self.invocation_files())
        times = [datetime.strptime(stamp, "%Y%m%d-%H%M%S%z") for stamp in stamps]
        with suppress(UserError):
            times += filter(None, parquet.values(self.table(["finished_at"])["finished_at"]))
        return [(time, time) for time in times]

    def started_at(self) -> datetime:
        return min((time for time, _ in self.dates()), default=UNDATED)

    def position(self) -> tuple[datetime, datetime, str]:
        """Sorts runs from oldest to newest."""
        counts_from = min((time for _, time in self.dates()), default=UNDATED)
        return counts_from, counts_from, self.run_id

    @cached_property
    def accepted_cases(self) -> set[str]:
        folder = self.folder / ACCEPTANCES
        names = filter(_INVOCATION_FILE.fullmatch, folder.files())
        return {one for name in names for one in _read_json(folder, name, Acceptance).case_ids}

    def accept(self, case_ids: Iterable[str]) -> None:
        acceptance = Acceptance(case_ids=tuple(case_ids))
        _write_json(self.folder / ACCEPTANCES, f"{new_stamp()}.json", acceptance)

    def started_partitions(self) -> set[int]:
        started = {k for invocation in self.invocations() for k in invocation.partition_ids}
        return started or {*parquet.values(self.table(["partition_id"])["partition_id"])} - {None}

    def planned_cases(self) -> tuple[Case, ...]:
        return self.plan.cases

    def planned_count(self) -> int:
        """It skips the checks that make a large plan slow to read."""
        try:
            return len(json.loads(self._plan_file())["cases"])
        except (ValueError, KeyError, TypeError):
            return len(self.plan.cases)

    def table(self, columns: Sequence[str] = ()) -> pa.Table:
        """Returns each case's last attempt, with all columns or just these."""
        wanted = columns and upgrade.needed_for([*columns, *row_files.ATTEMPT_COLUMNS])
        files = row_files.read(self.folder, columns=wanted)
        table = parquet.concatenate(list(files.values()), wanted)
        if len(files) > 1:
            table = row_files.last_attempts(table)
        return self._as_shown(table).select(columns or parquet.ROW_SCHEMA.names)

    def _as_shown(self, table: pa.Table) -> pa.Table:
        if upgrade.free_text_columns(table):
            self.learn_secrets()
        return upgrade.upgraded(upgrade.masked(table))

    def learn_secrets(self) -> None:
        """Learns the secrets that an earlier release stored, which its logs may repeat."""
        if not self._knows_secrets:
            if self.folder.exists(PLAN):
                upgrade.learn_from_plan(self.folder.read(PLAN))
            else:
                columns = ["variant", *row_files.ATTEMPT_COLUMNS]
                for table in row_files.read(self.folder, columns=columns).values():
                    upgrade.learn_from_variants(parquet.values(table["variant"]))
            self._knows_secrets = True

    def rows(self) -> list[Row]:
        """Returns each case's last attempt."""
        return to_rows(self.table())

    def attempts(self) -> list[tuple[str, Row]]:
        """Returns every attempt, with the file that holds it."""
        files = row_files.read(self.folder) | row_files.read(self.folder, final=False)
        found: dict[object, tuple[str, Row]] = {}
        for name, table in files.items():
            for key, row in zip(row_files.keys(table), to_rows(self._as_shown(table)), strict=True):
                found.setdefault(key, (name, row))
        return list(found.values())

    def log(self, row: Row) -> str:
        if row.log_path is None or not self.folder.exists(row.log_path):
            return ""
        self.learn_secrets()
        return mask(self.folder.read(row.log_path).decode(errors="replace"))

    def debug_files(self, debug_path: str) -> list[str]:
        """Returns the files that were stored under a row's `debug_path`, and last their list."""
        if not self.folder.exists(listing := f"{debug_path}.json"):
            return []
        try:
            names = [f"{debug_path}/{name}" for name in json.loads(self.folder.read(listing))]
        except (ValueError, TypeError) as error:
            raise UserError(f"{self.folder.location}/{listing} is damaged: {error}") from error
        return [*names, listing]

    def missing_cases(self, rows: Iterable[Row]) -> list[Case]:
        """Returns the planned cases that have no row in `rows`, or only a `not_run` one."""
        done = {row.case_id for row in rows if row.status != "not_run"}
        return [case for case in self.planned_cases() if case.case_id not in done]

    def begin(self, plan: Plan, invocation: Invocation) -> None:
        self._begun = plan, invocation
        if not self.folder.exists(PLAN):
            self.folder.write(PLAN, encode_plan(plan))
            self.plan = plan
        _write_json(self.folder, _file_of(invocation), invocation)

    def restore_if_gone(self) -> None:
        """Warns and begins again if the folder was moved or removed. Costs two look-ups."""
        if self._begun and not all(map(self.folder.exists, (PLAN, _file_of(self._begun[1])))):
            self.folder.warn(
                f"{self.folder.location} was moved or removed during the run, with the rows so "
                "far. Later rows go to a new folder of that name; `merge` joins the two, or "
                "--resume measures what is missing"
            )
            self.begin(*self._begun)

    def add(
        self,
        row: Row,
        log: str = "",
        trace: bytes | None = None,
        final: bool = True,
        debug: Mapping[str, bytes] | None = None,
    ) -> Row:
        """Stores an attempt. One that is not final will be retried, and is born superseded."""
        self.add_rows([row := self.attach(row, log, trace, debug)], final)
        return row

    def attach(
        self, row: Row, log: str, trace: bytes | None, debug: Mapping[str, bytes] | None
    ) -> Row:
        """Stores an attempt's files, and returns its row with their paths."""
        stem = row_files.stem_for_case(row)
        attachments = {
            "log_path": (f"_logs/{stem}.log", as_utf8(log).encode()),
            "trace_path": (f"_traces/{stem}.json.gz", trace),
        }
        for column, (name, content) in attachments.items():
            if content:
                self.folder.write(name, content)
                row = row.model_copy(update={column: name})
        if debug:
            for name, content in debug.items():
                self.folder.write(f"_debug/{stem}/{as_utf8(name)}", content)
            # By this list, `prune` tells them from what the user makes beside them.
            self.folder.write(f"_debug/{stem}.json", json.dumps([*map(as_utf8, debug)]).encode())
            row = row.model_copy(update={"debug_path": f"_debug/{stem}"})
        return row

    def add_rows(self, rows: Sequence[Row], final: bool = True) -> None:
        """The rows go into one file, since that costs the same for one as for dozens."""
        stem = row_files.stem_for_case(rows[0]) if len(rows) == 1 else row_files.stem_for_several()
        row_files.write(self.folder, stem, to_table(rows), final)
        # Afterwards, or the folder could go between the look and the write.
        self.restore_if_gone()

    def add_all(self, rows: Sequence[Row]) -> None:
        """Stores many final attempts at the cost of one."""
        last = row_files.last_attempts(table := to_table(rows))
        row_files.add(self.folder, last, row_files.without(table, set(row_files.keys(last))))
        self.restore_if_gone()


def readable(
    runs: Iterable[RunFolder], read: Callable[[RunFolder], T]
) -> Iterator[tuple[RunFolder, T]]:
    """Returns each run with what was read of it. One that is damaged is named, and left out."""
    for run in runs:
        try:
            value = read(run)
        except UserError as error:
            run.folder.warn(f"run {run.run_id} is left out: {error}")
        else:
            yield run, value


def _file_of(invocation: Invocation) -> str:
    return f"{INVOCATIONS}/{invocation.invocation_id}.json"


def _write_json(folder: Folder, name: str, value: BaseModel) -> None:
    # Pydantic's own JSON cannot hold a path that is not UTF-8.
    fields = value.model_dump(exclude_none=True)
    folder.write(name, json.dumps(fields, default=datetime.isoformat).encode())


def _read_json(folder: Folder, name: str, schema: type[S]) -> S:
    try:
        return schema.model_validate(json.loads(folder.read(name)))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{folder.location}/{name} is damaged: {error}") from error


class ImportedRun(RunFolder):
    """A run that arrived whole, from another tool's file or as a new baseline. It has no plan."""

    @cached_property
    def origin(self) -> Origin:
        return _read_json(self.folder, ORIGIN, Origin)

    @cached_property
    def plan(self) -> Plan:
        raise UserError(
            f"run {self.run_id} was copied from {self.origin.source} and has no plan, "
            "so it cannot be resumed, joined or merged"
        )

    def planned_cases(self) -> tuple[Case, ...]:
        return ()

    @cached_property
    def marks(self) -> set[object]:
        # The file holds the microsecond at which the run was stored.
        return {self.folder.real_path, self.folder.read(ORIGIN)}

    def dates(self) -> list[tuple[datetime, datetime]]:
        with suppress(UserError):
            return [(time, time)] if (time := self.origin.measured_at) else []
        return super().dates()

    def position(self) -> tuple[datetime, datetime, str]:
        with suppress(UserError):
            return self.started_at(), self.origin.stored_at, self.run_id
        return super().position()

    def store(self, rows: Iterable[Row], origin: Origin) -> None:
        """`rows` are taken a few at a time, since each takes kilobytes until it is in a table."""
        rest, name = iter(rows), row_files.file_name(row_files.IMPORTED)
        parts = (to_table(list(islice(rest, parquet.ROWS_PER_GROUP))) for _ in count())
        tables = (parquet.with_run_id(part, self.run_id) for part in takewhile(len, parts))
        self.folder.write(name, parquet.encode(tables, name))
        # Written last, since it is what makes the folder a run.
        _write_json(self.folder, ORIGIN, origin)


def encode_plan(plan: Plan) -> bytes:
    """A run stores this, and `plan --save` hands it to shards."""
    header = {"format_version": plan.format_version, "fingerprint": plan.fingerprint}
    return json.dumps(header | plan.stated()).encode()


def decode_plan(content: bytes, file: str) -> Plan:
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not a plan file: {error}") from error
    if not isinstance(data, dict) or not isinstance(data.get("format_version"), int):
        raise UserError(f"{file} is not a plan file; `benchfleet plan --save FILE` writes one")
    parquet.check_version(data["format_version"], file)
    upgrade.learn_from_plan(content)
    fingerprint = data.pop("fingerprint", None)
    plan = check_data(data, Plan, file).usable()
    if plan.fingerprint != fingerprint:
        raise UserError(f"{file} does not match its fingerprint: it was edited, or is damaged")
    return plan
