"""One attempt at a case, as a scenario sees it: a row to fill, and processes with its model."""

import json
import math
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from benchfleet.model_zoo.libraries import LARGE, large_libraries
from benchfleet.model_zoo.source import code_digest, code_files, named_files, text_digest
from benchfleet.scheduler.child.protocol import (
    LAYOUTS,
    TREE_VARIABLE,
    DeviceFacts,
    FirstCall,
    Imports,
    Spec,
    StoredSpec,
)
from benchfleet.scheduler.resolving import Resolved, resolve
from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.errors import CaseEnded, CaseRaised, InfrastructureFault
from benchfleet.scheduler.worker.evidence import EvidenceFiles, debug_files
from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.host.gpu_monitor import GpuMonitor
from benchfleet.scheduler.worker.host.speed_variables import speed_variables
from benchfleet.scheduler.worker.links import doubts_of_sharing
from benchfleet.scheduler.worker.messages import (
    Assignment,
    Outcome,
    Remark,
    Update,
    end_row,
    new_row,
)
from benchfleet.scheduler.worker.process.case_process import AnyProcess, Supervision
from benchfleet.scheduler.worker.process.runtimes import allocator_in_effect
from benchfleet.scheduler.worker.process.tree_memory import TreeMemory
from benchfleet.scheduler.worker.ranks.processes import RankProcesses
from benchfleet.scheduler.worker.setup import Setup
from benchfleet.schemas.base import digest
from benchfleet.schemas.batch_size import BatchSizeRefused, resolve_batch_size
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.doubts import Doubt
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.masking import revealed
from benchfleet.schemas.metadata import BatchSizeRules, InputSet
from benchfleet.schemas.row import Row, mask_row
from benchfleet.schemas.setting import Setting
from benchfleet.schemas.validation import check_data

_REPORT_OUTPUT_EVERY_S = 1.0
_CHUNKS_REPORTED_AT_ONCE = 20
_OF_A_PARENT = ("torch", "triton", "numpy", "sympy", *LARGE)


class Attempt:
    """Each process of a comparison has one of its own, with an `arm`, a `name` and a `replica`."""

    def __init__(
        self,
        setup: Setup,
        assignment: Assignment,
        arm: Arm | None = None,
        name: str = "",
        replica: int = 0,
        shares_its_parent: bool = False,
    ) -> None:
        self._shares_its_parent = shares_its_parent
        self.setup, self.assignment, self._name = setup, assignment, name
        config, arm, self.use = setup.config, arm or Arm(), setup.parents.use
        self.model = arm.model_from(assignment.model) or assignment.model
        self.setting = arm.setting_from(assignment.case.setting)
        self.method = arm.method_from(config.method)
        self.runtime = setup.parents.runtimes.of(self._with_its_tree(), self.method, replica)
        self.input_set = self.model.metadata.input_sets.get(
            self.setting.input_set or "", InputSet()
        )
        facts = setup.devices[self.setting.device]
        self.device = NamedDevice.aliased(facts.type, facts.name or "", config.device_aliases)
        self._resolved = resolve(self.model, self.setting, self.method, self.device, config.no_skip)

        self.row = row = new_row(assignment, config.comparison, setup.ready)
        row.started_at, row.toolchain_s = datetime.now(UTC), setup.toolchain_s(self.setting)
        row.lanes = self.method.lanes
        row.device_name, row.device_uuid = facts.name, facts.uuid
        if setup.driver and facts.type == "cuda":
            row.driver_version = setup.driver.version
        if self._was_probed:
            self._note_libraries(facts)
        self.fill(setup.probes[facts.type])
        self.fill(machine.state(setup.cores[0]))
        self.trace: bytes | None = None
        self.evidence, self.imports = EvidenceFiles(), Imports()
        self.code_files: dict[str, Path] = {}
        self.debug: dict[str, bytes] = {}
        self.batch_size_rules, self.batch_size_in_doubt = BatchSizeRules(), False
        memory = TreeMemory(config.memory_limit_bytes, self.model.loader != "command")
        self.supervision = Supervision(config.timeout_s, memory, on_output=self._report_output)
        # The one whose phase and last words explain a failure.
        self.last_part = self
        self._phase: str | None = None
        self.so_far: str | None = None
        self._frozen_before_s = clock.frozen_s()
        self._output_reported_at, self._chunks = 0.0, 0

    @property
    def monitor(self) -> GpuMonitor | None:
        return self.setup.monitor if self.device.type == "cuda" else None

    @property
    def resolved(self) -> Resolved:
        """Raises CaseEnded if the case cannot run."""
        if isinstance(self._resolved, Failure):
            raise CaseEnded.of(self._resolved)
        return self._resolved

    @cached_property
    def libraries(self) -> tuple[str, ...]:
        """Its parent may import these ahead of it."""
        if self.model.problem or self.setting.parallel:
            return ()
        return large_libraries(self.model, self.setup.folder_of(self.model))

    def fill(self, reply: object) -> None:
        """Copies each field that is named like a column. `suspect` adds to what the row has."""
        for name, value in vars(reply).items() if reply else ():
            if name == "suspect":
                self.doubt(*value)
            elif name in Row.model_fields:
                setattr(self.row, name, value)

    def doubt(self, *doubts: Doubt) -> None:
        self.row.add_doubts(*doubts)

    def alone(self) -> AbstractContextManager[None]:
        """Whatever is timed must run inside this."""
        return self.supervision.alone_in(self.use)

    def kept_cache(self) -> Path | None:
        """Under --keep-caches each model has a folder of its own, so that one can be removed."""
        if self.method.keep_caches is None:
            return None
        readable = re.sub(r"[^A-Za-z0-9_.-]", "-", self.model.name)[:100]
        name = f"{readable}-{digest(self.model.name, 8)}"
        folder = self.setup.config.working_folder / self.method.keep_caches / name
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CaseEnded("failed", f"--keep-caches: {error}") from error
        return folder

    def first_call(self, process: AnyProcess) -> FirstCall:
        """Time for which it was stopped is taken off, which torch's own timers cannot do."""
        first = process.commands.first_call()
        if stopped_s := self.use.stopped_s(first.ended_at - first.seconds, first.ended_at):
            return replace(first, seconds=first.seconds - stopped_s, compile_phases_s=None)
        return first

    def enter(self, phase: str) -> None:
        self._phase = f"{phase} of {self._name}" if self._name else phase
        self._report()

    def tell(self, so_far: str) -> None:
        """The driver shows this beside each later phase."""
        self.so_far = so_far
        self._report()

    @contextmanager
    def loaded(self, cache: Path | None = None, **spec: Any) -> Iterator[AnyProcess]:
        """Starts a fresh process with the model loaded. `spec` overrides what it is loaded with."""
        self._note_model_text()
        doubts = self.resolved.doubts
        self.enter("start")
        with (
            self._process(self.supervision, cache) as process,
            self._stopping_at_exceptions(process),
        ):
            ready, row = process.parent.wait_until_warm(), self.row
            self.fill(ready.versions)
            environment, row.threads = process.parent.launch.environment, self.runtime.threads
            row.allocator = allocator_in_effect(environment, ready.libc, self.runtime.allocator)
            row.speed_variables = [*map("=".join, speed_variables(environment).items())]
            row.method = self.method.name
            row.environment_id = self.evidence.add(self.setup.environment(self.runtime, process))
            self.enter("import")
            declared = self.setup.import_model(process, self.model, self.setting.backend)
            for warning in declared.warnings:
                self.setup.outbox.notice(f"{self.model.name}: {warning}")
            self._decide_batch_size(process, declared.batch_size_rules)
            self.enter("load")
            self.doubt(*doubts)
            row.spec_id = self.evidence.add(self._stored_case(**spec))
            began, elapsed_s = time.monotonic(), self.supervision.elapsed_s
            loaded = process.commands.load(replace(self.spec(), **spec))
            self.fill(loaded)
            if loaded.found:
                self.fill(loaded.found)
                self.setup.outbox.notice(Remark(f"{self.model.name}: {loaded.found.sentence}"))
            if self.use.stopped_s(began, math.inf):
                row.load_s = min(loaded.load_s, self.supervision.elapsed_s - elapsed_s)
            self.batch_size_in_doubt = loaded.batch_size_in_doubt
            try:
                yield process
            finally:
                self.debug |= debug_files(process.tmp / "debug", environment)

    @contextmanager
    def loaded_again(
        self, cache: Path | None = None, supervision: Supervision | None = None, **spec: Any
    ) -> Iterator[AnyProcess]:
        """It leaves the row alone."""
        supervision = supervision or self.supervision
        with self._process(supervision, cache) as process:
            self.setup.import_model(process, self.model, self.setting.backend)
            process.commands.load(replace(self.spec(), **spec))
            yield process

    def keep_evidence(self, process: AnyProcess) -> None:
        """Call it once the model has run, since it may import as it goes."""
        row, commands, setup = self.row, process.commands, self.setup
        self.imports = commands.imports()
        in_zoo = code_files(self.model, setup.folder_of(self.model), self.imports.in_zoo)
        outside = [file for file in map(Path, self.imports.outside) if file.is_file()]
        self.code_files = named_files(in_zoo, outside)
        row.zoo_source = code_digest(self.model, in_zoo)
        row.model_source = code_digest(self.model, {*in_zoo, *outside})
        compiled, environment = commands.compiled(), setup.environment(self.runtime, process)
        row.code_hash = compiled.code_hash
        variables = process.parent.launch.environment
        row.evidence_id = self.evidence.add_case(compiled, environment, self.code_files, variables)
        # Not sooner: it runs a kernel, which would shorten the cold start of only some cases.
        if self.device.type == "cuda" and not self._was_probed:
            self._note_libraries(process.commands.probe("cuda"))
        self.note_lacks(process)

    def note_lacks(self, process: AnyProcess) -> None:
        """Tells of each private name of torch that the process has missed, once in a run."""
        for lack in process.commands.lacks(False):
            self.setup.outbox.notice(lack.sentence(f"torch {self.row.torch_version}"))
            if lack.doubt:
                self.doubt(Doubt(lack.doubt, lack.sentence()))

    def keep_files_of(self, part: "Attempt", folder: str) -> None:
        self.evidence.by_id |= part.evidence.by_id
        self.debug |= {f"{folder}/{name}": content for name, content in part.debug.items()}

    def outcome(self, failure: Failure | None = None, fault: bool = False) -> Outcome:
        row, part = self.row, self.last_part
        row.wall_s = self.supervision.elapsed_s
        if (frozen_s := clock.frozen_s() - self._frozen_before_s) and row.latency_ms:
            self.doubt(
                Doubt(
                    "frozen",
                    f"its processes were frozen for {frozen_s:.0f} s, which a time may include",
                )
            )
        memory = part.supervision.memory
        row.peak_rss_bytes, row.peak_pss_bytes = memory.peak_rss, memory.peak_pss
        if failure and failure.status in ("skipped", "not_run"):
            end_row(row, failure)
        elif failure:
            words = part.supervision.last_words
            tail = part.supervision.log.tail() if words is None else words
            end_row(row, failure, part._phase, tail)
        log = self.supervision.log.text()
        files = self.evidence.by_id, self.debug
        return Outcome(mask_row(row), log, self.trace, fault, *files, lane=self.use.number)

    def settle(self, failure: Failure, next_phase: str) -> None:
        """Tells the driver how the case ends, so that nothing that follows can change that."""
        outcome = self.outcome(failure)
        outcome = replace(outcome, row=outcome.row.model_copy())
        tail = self.supervision.log.tail()
        self.setup.outbox.report(
            Update(self.row.case_id, next_phase, tail, (), outcome, self.use.number)
        )

    def report_so_far(self, row: Row) -> None:
        """The driver stores this row if the run is interrupted before the case ends."""
        row.wall_s, log = self.supervision.elapsed_s, self.supervision.log
        so_far = Outcome(mask_row(row), log.text(), evidence=dict(self.evidence.by_id))
        self.setup.outbox.report(
            Update(row.case_id, self._phase, log.tail(), lane=self.use.number, so_far=so_far)
        )

    @contextmanager
    def _process(self, supervision: Supervision, cache: Path | None) -> Iterator[AnyProcess]:
        setup = self.setup
        if not self.setting.parallel:
            if self.libraries:
                setup.note_environment(self.runtime)
            sharing = self._shares_its_parent
            with setup.parents.process(
                self.runtime, supervision, cache, False, self.libraries, sharing
            ) as process:
                yield process
            return
        assert setup.links is not None
        places = setup.links.places
        self.row.rank_nodes = [place.node for place in places]
        self.row.cores = [core for place in places for core in place.cores]
        self.doubt(*doubts_of_sharing(places))
        with RankProcesses(setup, setup.links, self.model, supervision) as ranks:
            ranks.start(self.setting, self.method, self.runtime.replica, cache)
            ranks.join(self.device.type)
            yield ranks

    @contextmanager
    def _stopping_at_exceptions(self, process: AnyProcess) -> Iterator[None]:
        try:
            yield
        except CaseRaised as raised:
            if (terminal := self.setup.config.terminal) and raised.status != "skipped":
                self.settle(raised.failure, "debugger")
                self.setup.outbox.expect(math.inf)
                # The user may do anything there, such as end the process.
                with self.supervision.paused(), suppress(CaseEnded, InfrastructureFault):
                    process.commands.post_mortem(terminal, self.model.name)
            raise

    @property
    def _was_probed(self) -> bool:
        """Another interpreter, or other variables, may load another CUDA or cuDNN."""
        probed = self.setup.probed_runtime
        return (self.runtime.python, self.runtime.variants) == (probed.python, probed.variants)

    def _with_its_tree(self) -> Setting:
        """A repository that holds what a warm parent imports is needed before the parent starts."""
        tree = self.setup.tree_of(self.model)
        packages = (
            (Path(tree.folder, one, name) for one in LAYOUTS for name in _OF_A_PARENT)
            if tree
            else ()
        )
        if not (tree and any((package / "__init__.py").exists() for package in packages)):
            return self.setting
        return replace(self.setting, env=self.setting.env | {TREE_VARIABLE: json.dumps(vars(tree))})

    def _note_libraries(self, facts: DeviceFacts) -> None:
        self.row.cuda_version, self.row.cudnn_version = facts.cuda_version, facts.cudnn_version

    def _note_model_text(self) -> None:
        if self.model.problem:
            return
        try:
            self.row.model_text = text_digest(self.model, self.setup.folder_of(self.model))
        except OSError as error:
            raise CaseEnded("failed", f"the model's folder cannot be read: {error}") from error

    def _decide_batch_size(self, process: AnyProcess, declared: dict[str, Any]) -> None:
        if self.model.operator or self.model.loader in ("command", "script"):
            return
        self.batch_size_rules = self._rules(process, declared)
        batch = resolve_batch_size(self.batch_size_rules, self.setting, self.device)
        if isinstance(batch, BatchSizeRefused):
            raise CaseEnded("skipped", batch.reason)
        self.row.batch_size, self.row.batch_size_source = batch.size, batch.source

    def _rules(self, process: AnyProcess, declared: dict[str, Any]) -> BatchSizeRules:
        if self.model.loader == "torchbench":
            declared = process.commands.batch_size_rules(self.setting.mode, self.device.type)
        if self.input_set.file or self.model.loader == "module_class":
            file, index = self._input_file(), self.input_set.index
            size = self.input_set.batch_size or process.commands.fixed_batch_size(file, index)
            sizes = {"default_train_bsize": size, "default_eval_bsize": size}
            declared, stated = sizes | {"allow_customize_bsize": False}, {}
        else:
            in_metadata = self.model.metadata.stated()
            stated = {
                key: in_metadata[key] for key in in_metadata.keys() & BatchSizeRules.model_fields
            }
        in_code = check_data(declared, BatchSizeRules, "the model's code")
        if in_code.value is None:
            raise CaseEnded("failed", "; ".join(map(str, in_code.problems)))
        return BatchSizeRules(**in_code.value.stated() | stated)

    def _input_file(self) -> str | None:
        return self.input_set.file and str(self.setup.folder_of(self.model) / self.input_set.file)

    def spec(self) -> Spec:
        """Adds what only this machine knows to the resolved spec."""
        spec, start = self.resolved.spec, self.setup.config.working_folder
        return replace(
            spec,
            batch_size=self.row.batch_size or 1,
            threads=self.runtime.threads,
            params=revealed(spec.params),
            data_dir=spec.data_dir and str(start / spec.data_dir),
            input_file=self._input_file(),
        )

    def _stored_case(self, **changes: Any) -> StoredSpec:
        """It holds no secret, and no path of this machine."""
        size, threads = self.row.batch_size or 1, self.runtime.threads
        spec = replace(self.resolved.spec, batch_size=size, threads=threads, **changes)
        return StoredSpec(spec, self.resolved.tolerance)

    def _report(self) -> None:
        """Tells the driver where the case is, in case this worker is lost."""
        tail = self.supervision.log.tail()
        update = Update(self.row.case_id, self._phase, tail, lane=self.use.number)
        self.setup.outbox.report(replace(update, progress=self.so_far))

    def _report_output(self) -> None:
        # At once for the first few chunks, which may be a model's last words; then at a pace.
        self._chunks += 1
        due = time.monotonic() - self._output_reported_at > _REPORT_OUTPUT_EVERY_S
        if due or self._chunks <= _CHUNKS_REPORTED_AT_ONCE:
            self._output_reported_at = time.monotonic()
            self._report()
