"""This invocation's share of a run: the cases that it owes, and their rows."""

import shlex
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from benchfleet.scheduler.builds import git
from benchfleet.scheduler.driver.options import RunOptions
from benchfleet.scheduler.driver.scaling import Scaling
from benchfleet.scheduler.formats.export import write_file
from benchfleet.scheduler.plan.planner import check_partition_id
from benchfleet.scheduler.store.folder import Folder
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.scheduler.worker.messages import Assignment, Outcome, Ready, end_row, new_row
from benchfleet.schemas.case import Case
from benchfleet.schemas.errors import ExitCode, Warn
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.masking import mask
from benchfleet.schemas.plan import Plan
from benchfleet.schemas.row import Row, mask_row
from benchfleet.schemas.run import Invocation
from benchfleet.schemas.status import FAILURES, Status

INTERRUPTED = "the run was interrupted"
_CHECK_FOLDER_EVERY_S = 2
_UNSAVED = "benchfleet-unsaved"


class RunRecord:
    """Making one checks the request against the store. Nothing is written until `open`."""

    def __init__(self, results: Results, plan: Plan, options: RunOptions, warn: Warn) -> None:
        check_partition_id(options.partition_id, len(plan.partitions))
        self.plan, self._results, self._options = plan, results, options
        every = range(len(plan.partitions))
        self.partition_ids = tuple(
            every if options.partition_id is None else [options.partition_id]
        )
        # An interruption may have come before anything was stored.
        self._resumes = options.resume and bool(results.runs_in_any_order())
        if options.resume and not self._resumes:
            warn(f"{results.describe_emptiness()} to resume, so this one starts from the beginning")
        self.run = self._find_run()
        self.owed = self.to_run = plan.cases_in(self.partition_ids)
        if self._resumes:
            missing = {case.case_id for case in self.run.missing_cases(self.run.rows())}
            self.to_run = [case for case in self.owed if case.case_id in missing]
        # Of those to run, how many had a row before.
        self.repeated = 0
        self._waiting = {case.case_id: case for case in self.to_run}
        self._unsaved: list[Row] = []
        self._invocation: Invocation | None = None
        self._attempts: Counter[str] = Counter()
        self._scaling = Scaling(plan)
        zoos = {model.zoo for model in plan.models.values()}
        self._commits = {zoo: git.head_at(options.working_folder / (zoo or "")) for zoo in zoos}
        self._not_run, self._opened, self._checked_at = 0, False, 0.0
        # After an interruption, the main thread ends the record while another may be at work.
        self._lock = threading.RLock()

    def open(self) -> None:
        with self._lock:
            if self._opened:
                return
            with self._results.folder.locked():
                self.run, now = self._find_run(), datetime.now(UTC)
                self._invocation = Invocation(
                    started_at=now,
                    counts_from=self._results.counts_from(self.run, now),
                    partition_ids=self.partition_ids,
                    named_run=self._options.run_id is not None,
                    output=self._output,
                )
                self.run.begin(self.plan, self._invocation)
            for _, row in self.run.attempts():
                self._attempts[row.case_id] = max(self._attempts[row.case_id], row.attempt)
            for row in self.run.rows() if self._resumes else ():
                self._scaling.note(row)
            self.repeated, self._opened = len(self._waiting.keys() & self._attempts.keys()), True

    def add(self, outcome: Outcome, worker: str | None, final: bool) -> None:
        """A final row is on disk only after `save`, so it may not be reported until then."""
        with self._lock:
            if (row := outcome.row).case_id in self._waiting:
                row.worker = worker
                self._scaling.fill(row)
                self._completed(row)
                try:
                    self.run.evidence.add(outcome.evidence)
                    row = self.run.attach(row, mask(outcome.log), outcome.trace, outcome.debug)
                finally:
                    # Its figures are worth keeping even if its log cannot be stored.
                    if final:
                        self._unsaved.append(row)
                        del self._waiting[row.case_id]
                if not final:
                    self.run.add_rows([row], final=False)

    def save(self) -> None:
        with self._lock:
            if self._unsaved:
                self.run.add_rows(self._unsaved)
                self._unsaved = []

    def rescue(self) -> str | None:
        """Keeps on this machine the rows that a remote store never took, and says where."""
        with self._lock:
            if self.run.folder.is_local or not (self._unsaved and self._invocation):
                return None
            here = Folder.at(str(self._options.working_folder / _UNSAVED / self.run.run_id))
            (kept := RunFolder(here)).begin(self.plan, self._invocation)
            kept.add_rows(self._unsaved)
        return (
            f"{len(self._unsaved)} row(s) are kept on this machine. To add them to the run: "
            f"benchfleet merge {shlex.quote(here.location)} --results "
            + shlex.quote(self._results.folder.location)
        )

    def pass_over(self, case: Case, status: Status, why: str, like: Ready | None = None) -> Row:
        """Gives a row to a case that needs more devices than there are. `like` describes those."""
        assignment = Assignment(case, self.plan.models[case.model])
        row = new_row(assignment, self.plan.comparison, like)
        row.node = row.cores = None
        row.verdict = row.verdict and "incomparable"
        needs = f"it needs {self.plan.devices_for(case)} devices at once"
        end_row(row, Failure(status, f"{needs}, but {why}"))
        self.add(Outcome(row), None, final=True)
        self.save()
        return row

    def end(self, reason: str) -> None:
        """Every case that still has no row gets a `not_run` one."""
        with self._lock:
            self.open()
            self.save()
            rows = []
            for case in self._waiting.values():
                assignment = Assignment(case, self.plan.models[case.model])
                end_row(
                    row := new_row(assignment, self.plan.comparison, None),
                    Failure("not_run", reason),
                )
                rows.append(self._completed(row))
            self._waiting = {}
            self.run.add_all(rows)

    def check_folder(self) -> None:
        if time.monotonic() - self._checked_at > _CHECK_FOLDER_EVERY_S:
            self._checked_at = time.monotonic()
            self.run.restore_if_gone()

    def close(self) -> list[Row]:
        """Returns the rows of the partitions that were owed."""
        self._results.compact(self.run)
        return [row for row in self.run.rows() if row.partition_id in self.partition_ids]

    def write_output(self) -> list[Path]:
        if not self._output:
            return []
        with self._results.folder.locked():
            # Shards of one run that name the same file fill it together.
            sharing = [i for i in self.run.invocations() if i.output == self._output]
            partitions = {k for invocation in sharing for k in invocation.partition_ids}
            rows = [row for row in self.run.rows() if row.partition_id in partitions]
            # Upstream is looped over models with --only, and adds each to the same file.
            kind = self.plan.settings[0].kind
            return write_file(
                rows, Path(self._output), kind=kind, keep_other_models=self._options.only
            )

    def exit_code(self, rows: list[Row]) -> tuple[ExitCode, str | None]:
        """Returns the exit code, and why it is not 0."""
        if failing := sum(row.verdict in ("regressed", "broken") for row in rows):
            return ExitCode.FAILED, f"{failing} of {len(self.owed)} cases regressed or broke"
        if differing := sum(row.verdict == "differs" for row in rows):
            return ExitCode.FAILED, f"{differing} of {len(self.owed)} cases give other answers"
        if failed := sum(row.status in FAILURES for row in rows):
            return ExitCode.FAILED, f"{failed} of {len(self.owed)} cases failed"
        # A case that this invocation did not get to may show an earlier one's row.
        if (
            missing := len(self.owed) - sum(row.status != "not_run" for row in rows)
            or self._not_run
        ):
            return ExitCode.INCOMPLETE, f"{missing} cases did not run; --resume runs them"
        unmeasured = {row.model for row in rows} - {row.model for row in rows if row.status == "ok"}
        if named := sorted(unmeasured.intersection(self.plan.named_models)):
            return ExitCode.INCOMPLETE, f"{', '.join(named)} was asked for by name, but skipped"
        if rows and all(row.status == "skipped" for row in rows):
            return ExitCode.INCOMPLETE, "nothing was measured: every case was skipped"
        if rows and self.plan.comparison and all(row.ratio is None for row in rows):
            return ExitCode.INCOMPLETE, "nothing was compared: no case ran in both arms"
        # An incomparable case that has a source ran in both arms, but not on the same terms.
        undecided = Counter(
            row.verdict
            for row in rows
            if row.verdict == "inconclusive" or (row.status == "skipped" and row.model_source)
            if row.verdict and row.verdict not in self._options.allowed
        )
        for verdict, count in undecided.most_common(1):
            counted = f"{count} of {len(self.owed)} cases are {verdict}"
            return ExitCode.INCOMPLETE, f"{counted}; --allow {verdict} accepts that"
        return ExitCode.OK, None

    @property
    def _output(self) -> str | None:
        return self._options.output and str(self._options.working_folder / self._options.output)

    def _completed(self, row: Row) -> Row:
        self._attempts[row.case_id] += 1
        self._not_run += row.status == "not_run"
        row.run_id, row.attempt = self.run.run_id, self._attempts[row.case_id]
        row.suite, row.finished_at = self.plan.suite, datetime.now(UTC)
        row.commit = self._commit_of(row.model)
        row.partition_id = self.plan.partition_of[row.model]
        row.total_partitions = len(self.plan.partitions)
        # On a cluster, the worker does not know this machine's secrets.
        return mask_row(row)

    def _commit_of(self, model: str) -> str | None:
        """It is that of the checkout which holds the model's zoo, or else the current folder."""
        tree = self.plan.comparison.candidate.tree if self.plan.comparison else None
        return (tree and tree.commit) or self._commits[self.plan.models[model].zoo]

    def _find_run(self) -> RunFolder:
        if self._resumes:
            return self._results.run_to_resume(self.plan, self._options.run_id)
        return self._results.run_to_join(self.plan, self.partition_ids, self._options.run_id)
