"""One invocation of `run` or `compare`, from its options to its last row."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from benchfleet.scheduler.builds import git, trees
from benchfleet.scheduler.driver.event_loop import Budget, EventLoop, Progress
from benchfleet.scheduler.driver.interruption import Interruption
from benchfleet.scheduler.driver.node_search import NodeSearch
from benchfleet.scheduler.driver.options import RunOptions
from benchfleet.scheduler.driver.plan_source import PlanSource
from benchfleet.scheduler.driver.pool import WorkerPool
from benchfleet.scheduler.driver.record import INTERRUPTED, RunRecord
from benchfleet.scheduler.driver.terminal import Terminal
from benchfleet.scheduler.executors.base import Executor
from benchfleet.scheduler.executors.gpus import GpuRequest
from benchfleet.scheduler.executors.local import LocalExecutor
from benchfleet.scheduler.executors.placement import Demand
from benchfleet.scheduler.executors.ray import launcher
from benchfleet.scheduler.executors.ray.connection import connect
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.worker import zoo_transfer
from benchfleet.scheduler.worker.messages import SentTree, WorkerConfig
from benchfleet.schemas.case import Case, Model
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.errors import IncompleteError, UserError
from benchfleet.schemas.plan import Plan
from benchfleet.schemas.tree import Tree


class Driver:
    def __init__(
        self, source: PlanSource, options: RunOptions, progress: Progress, interrupted: Interruption
    ) -> None:
        self._source, self._options = source, options
        self._progress, self._interrupted = progress, interrupted
        self._budget = Budget(options.budget_s)
        self._results = Results(options.results, progress.warn)
        self._record: RunRecord | None = None

    def run(self) -> RunRecord:
        try:
            return self._run()
        except UserError as error:
            if self._record and (advice := self._record.rescue()):
                raise IncompleteError(f"{error}\n{advice}") from error
            raise

    def lend_workers(
        self, threads: int, deadline: float, held: ExitStack
    ) -> tuple[WorkerPool, list[str]]:
        """Starts workers for the plan's cases, and names the ready ones. Nothing is stored."""
        options, progress, plan = self._options, self._progress, self._source.plan(1)
        demand = Demand(self._needs_gpu(), options.workers, threads, options.device_name)
        executor = held.enter_context(closing(self._open_executor(demand, held)))

        def is_over() -> bool:
            return self._interrupted() or time.monotonic() > deadline

        places = NodeSearch(executor, 0, progress.warn, is_over).find(demand, None)
        pool = WorkerPool(executor, demand, 0, progress.warn, is_over, progress.working)
        config = self._worker_config(plan, plan.cases, executor)
        return pool, [*pool.start(places, config, len(places))] if places else []

    def _run(self) -> RunRecord:
        options, partitions = self._options, self._source.total_partitions
        self._results.check_usable()
        self._results.wait_out_outages(self._interrupted)
        if options.resume and not partitions and self._results.runs_in_any_order():
            partitions = len(self._results.run(options.run_id).plan.partitions)
        # Without a number of partitions, the plan has to wait for the number of workers.
        if partitions and not (record := self._record_for(partitions)).to_run:
            self._progress.say(
                f"run {record.run.run_id} has nothing left to resume"
                if record.owed
                else f"partition {options.partition_id} of {partitions} is empty: nothing to run"
            )
        elif not self._interrupted():
            self._interrupted.wait_for(self._run_cases)
        # Even if no worker ever started, so that there is a run to resume.
        record = self._record_for(options.workers or 1)
        record.end(INTERRUPTED)
        return record

    def _record_for(self, partitions: int) -> RunRecord:
        self._record = self._record or RunRecord(
            self._results, self._source.plan(partitions), self._options, self._progress.warn
        )
        return self._record

    def _run_cases(self) -> None:
        options, progress, interrupted = self._options, self._progress, self._interrupted
        # The whole plan's, so that its shards and a resumed run all divide their cores alike.
        sizes = frozenset(one.world_size or 1 for one in self._source.settings) - {1}
        counts = (one.threads or self._source.method.threads for one in self._source.settings)
        threads = max(filter(None, counts), default=None)
        demand = Demand(self._needs_gpu(), options.workers, threads, options.device_name, sizes)
        with ExitStack() as held:
            executor = held.enter_context(closing(self._open_executor(demand, held)))
            terminal = self._lend_terminal(executor, held)
            wait_s = options.wait_for_workers_s if executor.environment is None else 0
            wait_s = executor.default_wait_s if wait_s is None else wait_s
            expected = launcher.expected_nodes() if executor.environment is None else None
            search = NodeSearch(executor, wait_s, progress.warn, interrupted)
            places = search.find(demand, expected)
            record = self._record_for(options.workers or len(places) or 1)
            if interrupted() or not record.to_run:
                return
            room = search.room_for_ranks(demand, expected, places)
            if not (useful := self._useful_workers(record, room.devices)):
                record.open()
                self._announce(record)
                for case in record.to_run:
                    record.pass_over(case, "skipped", room.why)
                return
            progress.say(f"preparing {min(len(places), useful)} worker(s)")
            pool = WorkerPool(
                executor, demand, wait_s, progress.warn, interrupted, progress.working
            )
            config = replace(
                self._worker_config(record.plan, record.to_run, executor), terminal=terminal
            )
            ready = pool.start(places, config, useful, room.nodes_to_come)
            record.open()
            self._announce(record)
            loop = EventLoop(pool, record, options.policy, self._budget, progress, room)
            loop.run(ready, interrupted)

    def _open_executor(self, demand: Demand, held: ExitStack) -> Executor[Any]:
        source, options = self._source, self._options
        gpus = GpuRequest(demand.gpu, options.workers, options.device_indexes)
        if options.executor == "local":
            return LocalExecutor(gpus, source.settings[0].python or source.method.python, held)
        address = launcher.choose_address(options.address)
        embedded = address == launcher.EMBEDDED
        self._progress.say("starting Ray" if embedded else f"attaching to {address}")
        return connect(address, gpus, self._progress.warn, held)

    def _lend_terminal(self, executor: Executor[Any], held: ExitStack) -> str | None:
        if (output_fd := self._options.pdb_output_fd) is None:
            return None
        if self._source.method.lanes > 1:
            raise UserError(
                "--pdb stops one case, and would leave the others running: drop --lanes"
            )
        if executor.environment is None:
            raise UserError(
                "--pdb needs workers on this machine, not a cluster's: add --executor local"
            )
        return held.enter_context(closing(Terminal(output_fd, self._interrupted))).address

    def _needs_gpu(self) -> bool | None:
        devices, indexes = (
            {one.device for one in self._source.settings},
            self._options.device_indexes,
        )
        if devices & {"cuda", "xpu"}:
            return True
        if None in devices:
            return True if indexes else None
        if indexes:
            raise UserError("--device-index chooses a GPU, but no case runs on one")
        return False

    def _useful_workers(self, record: RunRecord, most: float) -> int:
        """A case that needs more than `most` workers will not run, and so does not count."""
        plan, widest_of = record.plan, Counter[object]()
        for case in record.to_run:
            key = case.model if self._options.policy.steal else plan.partition_of[case.model]
            if (devices := plan.devices_for(case)) <= most:
                widest_of[key] = max(widest_of[key], devices)
        return widest_of.total()

    def _worker_config(
        self, plan: Plan, to_run: Sequence[Case], executor: Executor[Any]
    ) -> WorkerConfig:
        options = self._options
        arms = plan.comparison.arms if plan.comparison else (Arm(),)
        examples: dict[str, dict[object, Model]] = defaultdict(dict)
        in_tree: dict[Tree, dict[str, Path]] = {arm.tree: {} for arm in arms if arm.tree}
        in_zoo: dict[str, dict[str, Model]] = defaultdict(dict)
        for case, arm in product(to_run, arms):
            if model := arm.model_from(plan.models[case.model]):
                backend = arm.setting.get("backend", case.setting.backend)
                # No built-in model registers a backend, so one of those will do.
                examples[backend].setdefault(model.zoo and model.name, model)
                if model.zoo and model.tree and (inner := self._inner_path(model.tree, model.zoo)):
                    in_tree[model.tree][model.zoo] = inner
                elif model.zoo:
                    in_zoo[model.zoo][model.name] = model
        has_several = any(plan.devices_for(case) > 1 for case in to_run)
        return WorkerConfig(
            settings=plan.settings,
            method=plan.method,
            device_aliases=plan.device_aliases,
            no_skip=plan.no_skip,
            timeout_s=options.timeout_s,
            memory_limit_bytes=options.memory_limit_bytes,
            examples={backend: [*models.values()] for backend, models in examples.items()},
            environment=executor.environment,
            zoos={
                zoo: zoo_transfer.pack(zoo, list(models.values()))
                if executor.environment is None
                else (options.working_folder / zoo).resolve()
                for zoo, models in in_zoo.items()
            },
            trees={tree: self._sent(tree, zoos, executor) for tree, zoos in in_tree.items()},
            working_folder=options.working_folder,
            comparison=plan.comparison,
            planned_cases=len(plan.cases),
            link_key=secrets.token_bytes(32) if has_several else b"",
        )

    def _inner_path(self, tree: Tree, zoo: str) -> Path | None:
        inner = tree.inner_path(self._options.working_folder / zoo)
        is_there = inner and (trees.folder_for(tree, self._progress.say) / inner).exists()
        return inner if is_there else None

    def _sent(self, tree: Tree, zoos: dict[str, Path], executor: Executor[Any]) -> SentTree:
        folder = trees.folder_for(tree, self._progress.say)
        homes = [*filter(None, [tree.home, tree.beside]), *git.worktrees_of(Path(tree.home))]
        if executor.environment is not None:
            return SentTree(folder, homes, zoos)
        return SentTree(zoo_transfer.pack_tree(folder, self._progress.warn), homes, zoos)

    def _announce(self, record: RunRecord) -> None:
        total, partition_id = len(record.plan.partitions), self._options.partition_id
        share = (
            f"{total} partition(s)"
            if partition_id is None
            else f"partition {partition_id} of {total}"
        )
        self._progress.say(f"run {record.run.run_id}: {len(record.to_run)} case(s) in {share}")
        if record.repeated and not self._options.resume:
            self._progress.warn(
                f"{record.repeated} of them have rows already, and get a new attempt"
            )
