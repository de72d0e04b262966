"""A results folder: runs side by side, and the rules by which an invocation joins one."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import compress, count

from benchfleet.scheduler.store.copies import without_copies
from benchfleet.scheduler.store.folder import Folder, Patience, warn_on_stderr
from benchfleet.scheduler.store.row_files import (
    IMPORTED,
    compact,
    file_name,
    is_ours,
    was_cut_short,
)
from benchfleet.scheduler.store.run import (
    INVOCATIONS,
    ORIGIN,
    PLAN,
    ImportedRun,
    RunFolder,
    readable,
)
from benchfleet.schemas.errors import IncompleteError, UserError, Warn, did_you_mean
from benchfleet.schemas.plan import Plan
from benchfleet.schemas.run import check_run_id, new_stamp


class Results:
    def __init__(self, location: str, warn: Warn = warn_on_stderr) -> None:
        self.folder = Folder.at(location, warn)

    @classmethod
    def open(cls, location: str) -> "Results":
        """Opens a folder for reading. The folder of a single run will do as well."""
        results = cls(location)
        if not results.folder.exists():
            raise UserError(f"{location}: no such results folder")
        return results

    def check_usable(self) -> None:
        """A folder that cannot take rows is refused before anything is measured."""
        try:
            with self.folder.locked():
                self.folder.folders()
                # Only trying tells: S3 grants listing, writing and deleting one by one.
                probe = f".probe-{new_stamp()}"
                self.folder.write(probe, b"probe")
                self.folder.delete(probe)
        except IncompleteError as error:
            raise UserError(str(error)) from error

    def wait_out_outages(self, is_interrupted: Callable[[], bool]) -> None:
        """Call it once the store has proved usable, since a wrong address should fail at once."""
        if not self.folder.is_local:
            self.folder = replace(self.folder, patience=Patience(is_interrupted))

    def runs(self) -> list[RunFolder]:
        runs = self.runs_in_any_order()
        positions = self.folder.map(lambda run: run.position(), runs)
        return [runs[k] for k in sorted(range(len(runs)), key=positions.__getitem__)]

    def runs_in_any_order(self) -> list[RunFolder]:
        """A run that was copied or linked to comes once. This is quicker than `runs`."""
        return without_copies(self.folder, self._run_folders())

    def _run_folders(self) -> list[RunFolder]:
        if itself := _declared_run_in(self.folder):
            return [itself]
        folders = [self.folder / name for name in self.folder.folders()]
        found = [run for run in self.folder.map(_run_in, folders) if run]
        return found or [*filter(None, [_run_in(self.folder)])]

    def counts_from(self, run: RunFolder, now: datetime) -> datetime | None:
        """Returns where a new invocation of `run` belongs, if the clock would put it too early."""
        if run.invocation_files():
            earliest = run.position()[0]
        elif runs := self.runs():
            earliest = runs[-1].position()[0] + timedelta(microseconds=1)
        else:
            return None
        return earliest if now < earliest else None

    def describe_emptiness(self) -> str:
        """The usual cause is a folder of shards' folders."""
        location = self.folder.location
        inner = (Results(f"{location}/{name}") for name in self.folder.folders())
        if any(results.runs_in_any_order() for results in inner):
            return f"{location} holds no run, but its folders do: `merge {location}/*` joins them"
        return f"{location} holds no run"

    def refuse_single_run(self) -> None:
        if _declared_run_in(self.folder):
            raise UserError(f"{self.folder.location} is one run: give the folder that holds it")

    def compact(self, run: RunFolder) -> None:
        """Compacts `run`, and finishes any other compaction here that was cut short."""
        compact(run.folder)
        run.restore_if_gone()
        others = [other.folder for other in self._run_folders()]
        for folder in compress(others, self.folder.map(was_cut_short, others)):
            # Damage in another run is reported to whoever reads that run.
            with suppress(UserError):
                compact(folder)

    def run(self, run_id: str | None = None) -> RunFolder:
        """Returns the run of that id, or else the latest."""
        return self.run_and_earlier(run_id)[0]

    def run_and_earlier(self, run_id: str | None = None) -> tuple[RunFolder, list[RunFolder]]:
        if not (runs := self.runs()):
            raise IncompleteError(self.describe_emptiness())
        if run_id is None:
            return runs[-1], runs[:-1]
        for position, run in enumerate(runs):
            for one in (run, *run.copies):
                if one.run_id == run_id:
                    return one, runs[:position]
        hint = did_you_mean(run_id, [run.run_id for run in runs])
        raise UserError(f"{self.folder.location} holds no run '{run_id}'{hint}")

    def run_to_resume(self, plan: Plan, run_id: str | None) -> RunFolder:
        run = (None if run_id else self._latest_of(plan)) or self.run(run_id)
        _refuse_changed_plan(run, plan)
        return run

    def run_to_join(
        self, plan: Plan, partition_ids: Collection[int], run_id: str | None
    ) -> RunFolder:
        """Returns the run, old or new, to which these partitions belong."""
        self.refuse_single_run()
        if run_id is not None:
            folder = self.folder / check_run_id(run_id)
            if run := _run_in(folder):
                _refuse_changed_plan(run, plan)
            return RunFolder(folder)
        if len(partition_ids) == len(plan.partitions):
            return RunFolder(self.folder / new_stamp())
        return self._run_for_shard(plan, partition_ids)

    def _run_for_shard(self, plan: Plan, partition_ids: Collection[int]) -> RunFolder:
        latest = self._latest_of(plan)
        if latest and latest.started_partitions().isdisjoint(partition_ids):
            return latest
        # No randomness: shards that start at once on S3, which has no locks, pick the same name.
        prefix = f"{datetime.now(UTC):%Y%m%d}-{plan.fingerprint[:8]}"
        runs = (RunFolder(self.folder / f"{prefix}-{number}") for number in count(1))
        return next(
            run
            for run in runs
            if not _run_in(run.folder)
            or (
                run.started_partitions().isdisjoint(partition_ids)
                and (latest is None or run.position()[0] >= latest.position()[0])
            )
        )

    def _latest_of(self, plan: Plan) -> RunFolder | None:
        newest_first = (run for run in reversed(self.runs()) if not isinstance(run, ImportedRun))
        fingerprints = readable(newest_first, lambda run: run.plan.fingerprint)
        return next((run for run, one in fingerprints if one == plan.fingerprint), None)


def _declared_run_in(folder: Folder) -> RunFolder | None:
    if folder.exists(PLAN):
        return RunFolder(folder)
    if folder.exists(ORIGIN):
        return ImportedRun(folder)
    return RunFolder(folder) if (folder / INVOCATIONS).files() else None


def _run_in(folder: Folder) -> RunFolder | None:
    """A folder that has lost all but its rows is still a run, and may be the latest."""
    if run := _declared_run_in(folder):
        return run
    try:
        names = folder.files()
    except UserError:
        # Such as `lost+found`, which is none of ours.
        return None
    if file_name(IMPORTED) in names:
        folder.warn(f"{folder.location} is left out: it has no {ORIGIN}, so may not be whole")
        return None
    return RunFolder(folder) if any(map(is_ours, names)) else None


def _refuse_changed_plan(run: RunFolder, plan: Plan) -> None:
    if run.plan.fingerprint != plan.fingerprint:
        raise UserError(
            f"run {run.run_id} has another plan than this one: {plan.difference_from(run.plan)}. "
            f"Repeat its flags and variables, or give --plan {run.folder.location}/{PLAN}"
        )
