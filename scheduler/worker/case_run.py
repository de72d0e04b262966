"""Takes one case through its phases, in fresh case processes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from model_zoo.extras import how_to_install
from scheduler.process.case_process import CaseProcess
from scheduler.process.endings import CaseEnded
from scheduler.worker.attempt import Attempt
from scheduler.worker.environment import allocator_in_effect
from scheduler.worker.gpu_monitor import GpuMonitor
from scheduler.worker.messages import Brief, Job
from scheduler.worker.parents import Parents
from scheduler.worker.performance import Performance
from schemas.batch_size import Refused, resolve_batch_size
from schemas.device import Device
from schemas.metadata import BatchSizeRules
from schemas.validation import check_data

_PARENT_COLUMNS = ("import_s", "torch_version", "torch_git_version", "python_version")


@dataclass(frozen=True)
class CaseRun:
    job: Job
    folder: Path
    device: Device
    threads: int
    brief: Brief
    parents: Parents
    attempt: Attempt
    monitor: GpuMonitor | None

    def run(self) -> None:
        """Fills in the attempt's columns. Raises CaseEnded for any status but `ok`."""
        setting, model = self.job.case.setting, self.job.model
        if model.problem:
            raise CaseEnded("failed", f"unusable metadata: {model.problem}")
        if not self.brief.no_skip and (rule := model.metadata.rule_against(setting, self.device)):
            raise CaseEnded("skipped", rule.quote())

        with self.parents.empty_folder() as cache:
            self.attempt.enter("start")
            with self.parents.process(setting.env, self.attempt.watch, cache) as process:
                self._note_parent(process)
                self._measure(process)
                process.sample_memory()
            if self.brief.method.warm_start and setting.kind == "performance":
                self._warm_start(cache)

    def _note_parent(self, process: CaseProcess) -> None:
        facts, columns = process.parent.facts, self.attempt.columns
        environment = self.parents.environment(self.job.case.setting.env)
        allocator = allocator_in_effect(environment, facts["libc"], self.brief.method.allocator)
        columns |= {name: facts[name] for name in _PARENT_COLUMNS} | {"allocator": allocator}

    def _measure(self, process: CaseProcess) -> None:
        self.attempt.enter("import")
        self._decide_batch_size(self._describe(process))
        self.attempt.enter("load")
        loaded = process.call("load", **self._spec())
        self.attempt.columns["load_s"] = loaded["load_s"]
        if loaded["unbatched_shapes"] is not None:
            self.attempt.suspect.append(
                f"the inputs do not have batch size {self.attempt.columns['batch_size']}: "
                f"their shapes are {loaded['unbatched_shapes'][:4]}"
            )
        if self.job.case.setting.kind == "accuracy":
            self._check_accuracy(process)
        else:
            Performance(process, self.attempt, self.brief.method, self.monitor).measure()

    def _describe(self, process: CaseProcess) -> dict[str, Any]:
        metadata = self.job.model.metadata
        if missing := process.call("missing_packages", names=metadata.requires)["names"]:
            raise CaseEnded("skipped", how_to_install(missing))
        return process.call("describe", folder=str(self.folder), builder=metadata.builder)

    def _decide_batch_size(self, declared: dict[str, Any]) -> None:
        in_code = check_data(declared, BatchSizeRules, "model.py")
        if in_code.value is None:
            raise CaseEnded("failed", "; ".join(map(str, in_code.problems)))
        in_metadata = self.job.model.metadata.stated()
        stated = {key: in_metadata[key] for key in in_metadata.keys() & BatchSizeRules.model_fields}
        rules = BatchSizeRules(**in_code.value.stated() | stated)
        batch = resolve_batch_size(rules, self.job.case.setting, self.device)
        if isinstance(batch, Refused):
            raise CaseEnded("skipped", batch.reason)
        self.attempt.columns |= {"batch_size": batch.size, "batch_size_source": batch.source}

    def _spec(self) -> dict[str, Any]:
        setting, metadata = self.job.case.setting, self.job.model.metadata
        prefix = "train" if setting.mode == "training" else "eval"
        return setting.model_dump(exclude={"env"}) | {
            "device": self.device.type,
            "amp_dtype": setting.amp_dtype_on(self.device.type),
            "batch_size": self.attempt.columns["batch_size"],
            "params": metadata.params,
            "threads": self.threads,
            "eval_nograd": metadata.eval_nograd,
            "cudnn_benchmark": getattr(metadata, f"{prefix}_benchmark"),
            "cudnn_deterministic": getattr(metadata, f"{prefix}_deterministic"),
        }

    def _check_accuracy(self, process: CaseProcess) -> None:
        self.attempt.enter("accuracy")
        tolerance = self.job.model.metadata.tolerance_for(self.job.case.setting.precision)
        verdict = process.call("check_accuracy", tolerance=tolerance)
        mismatch = verdict.pop("mismatch")
        if note := verdict.pop("note", None):
            self.attempt.suspect.append(note)
        backend_ran = verdict.pop("backend_ran", False)
        self.attempt.columns |= verdict
        if backend_ran:
            self.attempt.columns |= process.call("compilation")
        if mismatch:
            raise CaseEnded("accuracy_failed", mismatch)

    def _warm_start(self, cache: Path) -> None:
        self.attempt.enter("warm start")
        with self.parents.process(self.job.case.setting.env, self.attempt.watch, cache) as process:
            self._describe(process)
            process.call("load", **self._spec())
            report = process.call("first_call")
        hits = report.get("cache_hits")
        self.attempt.columns |= {"warm_start_s": report["seconds"], "cache_hits": hits}
        if hits == 0:
            self.attempt.suspect.append("the warm start found nothing in the cache")
