"""A results folder: runs side by side, and the rules by which an invocation joins one."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from itertools import compress, count

from benchfleet.scheduler.store import index
from benchfleet.scheduler.store.folder import Folder, warn_on_stderr
from benchfleet.scheduler.store.row_files import compact, is_compacted, list_names, was_cut_short
from benchfleet.scheduler.store.run import ORIGIN, PLAN, ImportedRun, RunFolder
from benchfleet.schemas.errors import IncompleteError, UserError, Warn, did_you_mean
from benchfleet.schemas.plan import Plan
from benchfleet.schemas.run import check_run_id, new_stamp


class Results:
    def __init__(self, location: str, warn: Warn = warn_on_stderr) -> None:
        self.folder = Folder.at(location, warn)

    @classmethod
    def open(cls, location: str) -> "Results":
        """For reading. The folder of a single run will do as well."""
        results = cls(location)
        if not results.folder.exists():
            raise UserError(f"{location}: no such results folder")
        return results

    def check_usable(self) -> None:
        """So that a folder which cannot take rows is refused before anything is measured."""
        try:
            with self.folder.locked():
                self.folder.folders()
                # Only trying tells: S3 grants listing, writing and deleting one by one.
                probe = f".probe-{new_stamp()}"
                self.folder.write(probe, b"probe")
                self.folder.delete(probe)
        except IncompleteError as error:
            raise UserError(str(error)) from error

    def runs(self) -> list[RunFolder]:
        """Oldest first."""
        runs = self.runs_in_any_order()
        positions = self.folder.map(lambda run: run.position(), runs)
        return [runs[k] for k in sorted(range(len(runs)), key=positions.__getitem__)]

    def runs_in_any_order(self) -> list[RunFolder]:
        """Quicker than `runs`, since it opens no file."""
        if itself := _run_in(self.folder):
            return [itself]
        folders = [self.folder / name for name in self.folder.folders()]
        return [run for run in self.folder.map(_run_in, folders) if run]

    def describe_emptiness(self) -> str:
        """The usual cause is a folder of shards' folders."""
        location = self.folder.location
        inner = (Results(f"{location}/{name}") for name in self.folder.folders())
        if any(results.runs_in_any_order() for results in inner):
            return f"{location} holds no run, but its folders do: `merge {location}/*` joins them"
        return f"{location} holds no run"

    def refuse_single_run(self) -> None:
        if _run_in(self.folder):
            raise UserError(f"{self.folder.location} is one run: give the folder that holds it")

    def compact(self, run: RunFolder) -> None:
        """Compacts `run`, and finishes any other compaction here that was cut short."""
        compact(run.folder)
        run.restore_if_gone()
        others = [other.folder for other in self.runs_in_any_order()]
        for folder in compress(others, self.folder.map(was_cut_short, others)):
            # Damage in another run is reported to whoever reads that run.
            with suppress(UserError):
                compact(folder)
        self.update_index()

    def update_index(self) -> None:
        runs = [run.folder for run in self.runs_in_any_order() if run.folder is not self.folder]
        try:
            finished = [
                f"{run.path.rpartition('/')[2]}/{names[0]}"
                for run, names in zip(runs, self.folder.map(list_names, runs), strict=True)
                if len(names) == 1 and is_compacted(names[0])
            ]
            index.update(self.folder, finished)
        except UserError as error:
            self.folder.warn(f"queries will be slower, since their index is out of date: {error}")

    def run(self, run_id: str | None = None) -> RunFolder:
        """The run of that id, or else the latest."""
        return self.run_and_earlier(run_id)[0]

    def run_and_earlier(self, run_id: str | None = None) -> tuple[RunFolder, list[RunFolder]]:
        if not (runs := self.runs()):
            raise IncompleteError(self.describe_emptiness())
        ids = [run.run_id for run in runs]
        if run_id is not None and run_id not in ids:
            hint = did_you_mean(run_id, ids)
            raise UserError(f"{self.folder.location} holds no run '{run_id}'{hint}")
        position = -1 if run_id is None else ids.index(run_id)
        return runs[position], runs[:position]

    def run_to_resume(self, plan: Plan, run_id: str | None) -> RunFolder:
        run = (None if run_id else self._latest_of(plan)) or self.run(run_id)
        _refuse_changed_plan(run, plan)
        return run

    def run_to_join(
        self, plan: Plan, partition_ids: Collection[int], run_id: str | None
    ) -> RunFolder:
        """The run, old or new, to which these partitions belong."""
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
            if not run.folder.exists(PLAN)
            or (
                run.started_partitions().isdisjoint(partition_ids)
                and (latest is None or run.started_at() >= latest.started_at())
            )
        )

    def _latest_of(self, plan: Plan) -> RunFolder | None:
        newest_first = (run for run in reversed(self.runs()) if not isinstance(run, ImportedRun))
        return next((r for r in newest_first if r.plan.fingerprint == plan.fingerprint), None)


def _run_in(folder: Folder) -> RunFolder | None:
    if folder.exists(PLAN):
        return RunFolder(folder)
    return ImportedRun(folder) if folder.exists(ORIGIN) else None


def _refuse_changed_plan(run: RunFolder, plan: Plan) -> None:
    if run.plan.fingerprint != plan.fingerprint:
        raise UserError(
            f"run {run.run_id} has another plan than this one: {plan.difference_from(run.plan)}. "
            f"Repeat its flags, or give --plan {run.folder.location}/{PLAN}"
        )
