"""What a worker finds out, and pays for, before its first case."""

import math
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median, pstdev

from benchfleet.model_zoo.extras import how_to_install
from benchfleet.model_zoo.folders import folder_of
from benchfleet.scheduler.child.protocol import Declared, DeviceFacts, Spec, TreePlace
from benchfleet.scheduler.resolving import code_of
from benchfleet.scheduler.worker import zoo_transfer
from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault
from benchfleet.scheduler.worker.host import gpu_monitor, locks, machine, visibility
from benchfleet.scheduler.worker.host.cards import Card, NvidiaDriver, first_card
from benchfleet.scheduler.worker.host.speed_variables import speed_variables
from benchfleet.scheduler.worker.links import RankLinks
from benchfleet.scheduler.worker.messages import (
    DEFAULT_TIMEOUT_S,
    Placement,
    Ready,
    Update,
    WorkerConfig,
    ZooCopy,
)
from benchfleet.scheduler.worker.outbox import Outbox
from benchfleet.scheduler.worker.process.case_process import AnyProcess, CaseProcess, Supervision
from benchfleet.scheduler.worker.process.parents import Parents
from benchfleet.scheduler.worker.process.runtimes import Runtime, Runtimes
from benchfleet.schemas.case import Model
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.evidence import Environment
from benchfleet.schemas.masking import revealed
from benchfleet.schemas.setting import BACKENDS_OF_INDUCTOR, BUILT_IN_BACKENDS, DeviceType, Setting
from benchfleet.schemas.tree import Tree

_PROBE_TIMEOUT_S = 120
_NOISE_BLOCKS = 30
_NOISE_BLOCK_MS = 10


@dataclass(frozen=True)
class Probe:
    """A fixed workload on one thread: its time, and the relative standard deviation of that."""

    machine_probe_ms: float
    machine_noise: float


class Setup:
    def __init__(
        self,
        config: WorkerConfig,
        placement: Placement,
        cores: list[int],
        outbox: Outbox,
        driver: NvidiaDriver | None = None,
    ):
        self.config, self.placement, self.cores, self.outbox = config, placement, cores, outbox
        self.parents = Parents(Runtimes(config, placement, cores), outbox.expect)
        self.driver, self.card = driver, first_card(driver)
        # Read before it is pinned, when it would see only its own cores.
        self.topology = machine.topology()
        self.zoos: dict[str, Path] = {}
        self._trees: dict[Tree, Path] = {}
        # By the device type that a setting asks for, where None leaves the choice to us.
        self.devices: dict[DeviceType | None, DeviceFacts] = {}
        self.probes: dict[DeviceType, Probe] = {}
        self._environments: dict[Runtime, Environment] = {}
        self.monitor: gpu_monitor.GpuMonitor | None = None
        # While it leads a case on several devices.
        self.links: RankLinks | None = None
        self._toolchain_s: dict[tuple[str, str | None, Runtime], float | None] = {}

    def find_card(self) -> None:
        """It runs nothing on the card, so it needs no turn on it."""
        self._refuse_more_threads_than_cores()
        if not self.placement.gpu:
            return
        self._enter("importing torch, to find its card")
        if not self.parents.warm(self.probed_runtime).wait_until_warm().versions.torch_cuda:
            # NVIDIA's card, if there is one, is not the one that this torch would use.
            self.driver = self.card = None
        if self.card is None:
            # The probe will say what is wrong with a card that torch cannot describe.
            with suppress(CaseEnded), self._probing_process() as process:
                found = process.commands.accelerators()
                self.card = next((Card(one.uuid) for one in found if one.uuid), None)

    def prepare(self, of_other_lanes: Sequence[Parents] = ()) -> None:
        """Raises UserError if this worker cannot do the work."""
        config, parents = self.config, self.parents
        self._warn_of_placement()
        self.take(config)
        has_inductor = any(setting.backend in BACKENDS_OF_INDUCTOR for setting in config.settings)
        self._enter("importing torch" + " and preparing the C++ toolchain" * has_inductor)
        runtimes = map(parents.runtimes.of, reversed(config.settings))
        for runtime in {runtime.python: runtime for runtime in runtimes}.values():
            # So that an interpreter without torch is refused before anything is stored.
            parents.warm(runtime)
        for other in of_other_lanes:
            other.warm(self.probed_runtime)
        self._enter("measuring the machine's noise")
        for requested in dict.fromkeys(setting.device for setting in config.settings):
            self.devices[requested] = self._probe(requested)
        self._enter("checking the backends")
        for backend, models in config.examples.items():
            self._check_backend(backend, models)
        for setting in config.settings:
            if notice := emulation_notice(self.devices[setting.device], setting):
                self.outbox.notice(notice)
            if (
                setting.backend in BACKENDS_OF_INDUCTOR
                and self._key(setting) not in self._toolchain_s
            ):
                self._toolchain_s[self._key(setting)] = self._prepare_toolchain(setting)
        if (device := self._main_device).type == "cuda":
            try:
                self.monitor = gpu_monitor.GpuMonitor(device.uuid or "")
            except gpu_monitor.Unavailable as cause:
                self.outbox.notice(f"clocks, power and throttling are not recorded: {cause}")

    def take(self, config: WorkerConfig) -> None:
        self.config = config
        self.zoos |= {name: self._unpacked(zoo) for name, zoo in config.zoos.items()}
        self._trees |= {tree: self._unpacked(sent.files) for tree, sent in config.trees.items()}

    @property
    def ready(self) -> Ready:
        placement, device = self.placement, self._main_device
        isolation = "fork" if self.parents.fork else "spawn"
        return Ready(
            placement.node, self.cores, placement.threads, isolation, device.type, device.name or ""
        )

    @property
    def probed_runtime(self) -> Runtime:
        """`devices` describes this runtime."""
        return self.parents.runtimes.of(self.config.settings[0])

    def resources(self) -> list[str]:
        """The worker locks these for each turn."""
        card = self.card.uuid if self.card else visibility.given_id(os.environ)
        return locks.core_resources(self.cores) + [locks.card_resource(card)] * self.placement.gpu

    def with_parents(self, parents: Parents) -> "Setup":
        """Returns a setup for another lane."""
        other, parents.fork = copy(self), self.parents.fork
        other.parents = parents
        return other

    def toolchain_s(self, setting: Setting) -> float | None:
        return self._toolchain_s.get(self._key(setting))

    def folder_of(self, model: Model) -> Path:
        return folder_of(model, self._zoo_of(model))

    def tree_of(self, model: Model) -> TreePlace | None:
        if (tree := model.tree) is None:
            return None
        return TreePlace(str(self._trees[tree]), self.config.trees[tree].homes, bool(tree.build))

    def _zoo_of(self, model: Model) -> Path | None:
        if (
            model.zoo
            and model.tree
            and (inner := self.config.trees[model.tree].zoos.get(model.zoo))
        ):
            return self._trees[model.tree] / inner
        return self.zoos[model.zoo] if model.zoo else None

    def _unpacked(self, files: Path | ZooCopy) -> Path:
        if isinstance(files, Path):
            return files
        return zoo_transfer.unpack(files, self.parents.scratch.new_folder("zoo-"))

    def environment(self, runtime: Runtime, process: AnyProcess) -> Environment:
        """Only a runtime's first process is asked, which must not have imported a model yet."""
        if (key := replace(runtime, replica=0)) not in self._environments:
            found = process.commands.environment()
            driver = {"driver": self.driver.version} if self.driver and self.driver.version else {}
            variables = speed_variables(process.parent.launch.environment)
            self._environments[key] = replace(
                found, tools=found.tools | driver, variables=variables
            )
        return self._environments[key]

    def note_environment(self, runtime: Runtime) -> None:
        """A library may change torch's settings, so a process that has imported none is asked."""
        if replace(runtime, replica=0) not in self._environments:
            with self.parents.process(runtime, Supervision(_PROBE_TIMEOUT_S)) as process:
                self.environment(runtime, process)

    def import_model(self, process: AnyProcess, model: Model, backend: str) -> Declared:
        metadata = model.metadata
        if tree := self.tree_of(model):
            process.commands.enter_tree(tree, str(self._zoo_of(model) or tree.folder))
        if metadata.requires and (
            absent := process.commands.missing_packages([*metadata.requires])
        ):
            raise CaseEnded("skipped", how_to_install(absent))
        code = code_of(model, self.folder_of(model), backend, self.config.working_folder)
        return process.commands.import_model(replace(code, params=revealed(code.params)))

    @property
    def _main_device(self) -> DeviceFacts:
        return max(self.devices.values(), key=lambda facts: facts.type != "cpu")

    def _enter(self, phase: str) -> None:
        self.outbox.report(Update(phase=phase))

    def _key(self, setting: Setting) -> tuple[str, str | None, Runtime]:
        return setting.backend, setting.device, self.parents.runtimes.of(setting)

    def _probing_process(self) -> AbstractContextManager[CaseProcess]:
        return self.parents.process(self.probed_runtime, Supervision(_PROBE_TIMEOUT_S))

    def _warn_of_placement(self) -> None:
        if self.placement.warning:
            self.outbox.notice(self.placement.warning)
        near = self.card.near_cpus() if self.card else None
        if near and near.isdisjoint(self.cores):
            self.outbox.notice(
                f"a worker on {self.placement.node} found no free cores on its card's NUMA node, "
                "so its launches and copies may be slower"
            )

    def _refuse_more_threads_than_cores(self) -> None:
        if (lanes := self.config.method.lanes) > len(self.cores):
            raise UserError(
                f"--lanes {lanes} was asked for, but the worker has {len(self.cores)} core(s), "
                "and each lane needs its own"
            )
        for arm in self.config.comparison.arms if self.config.comparison else ():
            if (threads := arm.method.get("threads", 0)) > len(self.cores):
                raise UserError(
                    f"--threads {threads} was asked for, but the worker has "
                    f"{len(self.cores)} core(s)"
                )

    def _probe(self, requested: DeviceType | None) -> DeviceFacts:
        device, node = requested or (None if self.placement.gpu else "cpu"), self.placement.node
        try:
            with self._probing_process() as process:
                facts = process.commands.probe(device)
                self.probes[facts.type] = measure_noise(process, _NOISE_BLOCKS, facts.type)
        except CaseEnded as failure:
            if not self.parents.fork:
                raise UserError(f"{node}: {failure}") from None
            self.parents.fork = False
            facts = self._probe(requested)
            self.outbox.notice(
                f"a forked process cannot use the device ({failure}), so cases are spawned"
            )
        if device is None and facts.type == "cpu":
            self.outbox.notice(f"torch can use no GPU on {node}, so its workers time the CPU")
        # The one that it is locked by, which under MIG is the instance's.
        uuid = self.card.uuid if self.card and facts.type == "cuda" else facts.uuid
        return replace(facts, name=facts.name or machine.cpu_name(), uuid=uuid)

    def _check_backend(self, backend: str, models: list[Model]) -> None:
        """Refuses a backend that is unknown even to each model's own code."""
        # An arm's own interpreter or packages may be what has it.
        if backend in BUILT_IN_BACKENDS or self._has_unlike_environments():
            return
        cause = None
        for model in models:
            try:
                with self._probing_process() as process:
                    self.import_model(process, model, backend)
                    params = revealed(model.metadata.params)
                    spec = Spec(backend=backend, params=params)
                    process.commands.find_backend(spec, model.zoo is not None and cause is None)
                return
            except (CaseEnded, InfrastructureFault) as error:
                # A model that cannot be imported will get a row that says so.
                if not (isinstance(error, CaseEnded) and error.failure.code == "no_backend"):
                    return
                cause = error
        raise UserError(str(cause))

    def _has_unlike_environments(self) -> bool:
        arms = self.config.comparison.arms if self.config.comparison else ()
        pythons = {setting.python for setting in self.config.settings}
        return len(pythons) > 1 or any(arm.packages for arm in arms)

    def _prepare_toolchain(self, setting: Setting) -> float | None:
        device, runtime = self.devices[setting.device].type, self.parents.runtimes.of(setting)
        ready = self.parents.warm(runtime).wait_until_warm()
        if (seconds := ready.toolchain_s) is None and device == "cpu" and ready.toolchain_error:
            raise UserError(f"inductor needs a C++ compiler here: {ready.toolchain_error}")
        if device in ("cuda", "xpu"):
            # If it fails, so will each case, with the cause in its row.
            supervision = Supervision(_PROBE_TIMEOUT_S)
            with suppress(CaseEnded), self.parents.process(runtime, supervision) as process:
                seconds = (seconds or 0) + process.commands.prepare_triton()
        if seconds is None:
            return None
        if setting.backend == "aot_inductor" or setting.env.get("TORCHINDUCTOR_CPP_WRAPPER") == "1":
            # These have headers of their own, which the first model would otherwise pay for.
            supervision = Supervision(DEFAULT_TIMEOUT_S)
            with suppress(CaseEnded), self.parents.process(runtime, supervision) as process:
                process.commands.load_calibration(Spec(device=device, backend=setting.backend))
                seconds += process.commands.first_call().seconds
        return seconds


def emulation_notice(facts: DeviceFacts, setting: Setting) -> str | None:
    dtype = setting.amp_dtype_on(facts.type) or setting.precision
    if dtype == "float32" or dtype in facts.native_dtypes:
        return None
    return (
        f"{facts.name} has no native {dtype}, so {setting.precision} is emulated and "
        "can be many times slower than float32"
    )


def measure_noise(process: CaseProcess, blocks: int, device: DeviceType = "cpu") -> Probe:
    process.commands.load_calibration(Spec(device=device, backend="eager"))

    def block(steps: int) -> float:
        return median(process.commands.time_block("eager", steps).samples_ms)

    steps = math.ceil(_NOISE_BLOCK_MS / block(20))
    levels = [block(steps) for _ in range(blocks)]
    return Probe(median(levels), pstdev(levels) / median(levels))
