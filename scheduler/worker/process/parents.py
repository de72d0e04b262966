"""A worker's warm parents, and the case processes that come from them."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchfleet.scheduler.child.protocol import NewCase
from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.errors import InfrastructureFault
from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.messages import Placement, WorkerConfig
from benchfleet.scheduler.worker.process.case_process import CaseProcess, Supervision
from benchfleet.scheduler.worker.process.device_use import DeviceUse
from benchfleet.scheduler.worker.process.runtimes import Runtime, Runtimes
from benchfleet.scheduler.worker.process.scratch import Scratch
from benchfleet.scheduler.worker.process.warm_parent import (
    EXIT_TIMEOUT_S,
    WARMING_TIMEOUT_S,
    WarmParent,
)
from benchfleet.schemas.setting import Method, Setting

# Replicas are kept for later cases only while this share of the memory is free.
_SPARE_MEMORY = 0.5
_LONE_TIMEOUT_S = 300


class Parents:
    """There is one for each runtime. `expect` is told the most seconds that each wait may take."""

    def __init__(self, runtimes: Runtimes, expect: Callable[[float], None] = lambda _: None):
        self.runtimes, self._expect = runtimes, expect
        self.fork = runtimes.config.method.isolation == "fork"
        self.scratch = Scratch("benchfleet-")
        self._parents: dict[Runtime, WarmParent] = {}
        self._closed = False
        self.use, self._toolchain_folder = DeviceUse(), self.scratch.path

    def sharing_the_toolchain(self, expect: Callable[[float], None]) -> "Parents":
        """Returns other parents for the same runtimes, since each has one case at a time."""
        other = Parents(self.runtimes, expect)
        other._toolchain_folder = self._toolchain_folder
        return other

    def start(self, runtime: Runtime) -> WarmParent:
        """Returns the runtime's parent, started afresh if the last has gone. It does not wait."""
        if self._closed:
            raise InfrastructureFault("the worker is stopping")
        if runtime not in self._parents or not self._parents[runtime].alive:
            launch = self.runtimes.launch(runtime, self._toolchain_folder)
            self._parents[runtime] = WarmParent(launch, self.scratch)
        return self._parents[runtime]

    def warm(self, runtime: Runtime) -> WarmParent:
        self._expect(WARMING_TIMEOUT_S)
        parent = self.start(runtime)
        parent.wait_until_warm()
        return parent

    def make_room(self) -> None:
        """The latest replicas go first, since the fewest cases need them."""
        for runtime in sorted(self._parents, key=lambda runtime: -runtime.replica):
            available, total = machine.memory()
            if not runtime.replica or available >= _SPARE_MEMORY * total:
                return
            self._parents.pop(runtime).close()

    @contextmanager
    def empty_folder(self) -> Iterator[Path]:
        folder = self.scratch.new_folder("case-")
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def process(
        self,
        runtime: Runtime,
        supervision: Supervision,
        cache: Path | None = None,
        is_rank: bool = False,
    ) -> Iterator[CaseProcess]:
        """Returns a fresh case process. Its compile caches are empty unless `cache` is given."""
        # Warming a parent is the worker's cost: it counts against neither timeout nor wall time.
        warming_began = clock.now()
        try:
            parent = self.warm(runtime)
        finally:
            supervision.started += clock.now() - warming_began
        self._expect(supervision.timeout_s - supervision.elapsed_s)
        with self.empty_folder() as tmp:
            request = NewCase(self.fork, str(tmp), str(cache or tmp / "cache"), is_rank)
            with CaseProcess(parent, request, supervision, self.use) as process:
                try:
                    yield process
                finally:
                    self._expect(EXIT_TIMEOUT_S)

    def abandon(self) -> None:
        """Kills every process. Safe to call while another thread is running a case."""
        self._closed = True
        for parent in list(self._parents.values()):
            parent.abandon()

    def close(self) -> None:
        self.abandon()
        for parent in self._parents.values():
            parent.close()
        self.scratch.close()


@contextmanager
def lone_process(python: str | None, backend: str = "eager") -> Iterator[CaseProcess]:
    """This is for a command that needs torch but no worker. It sees every core and every card."""
    cpus, setting = machine.usable_cpus(), Setting(backend=backend)
    config = WorkerConfig([setting], Method(python=python, isolation="spawn"))
    runtimes = Runtimes(config, Placement("here", [cpus], threads=1, gpu=True), cpus)
    with (
        closing(Parents(runtimes)) as parents,
        parents.process(runtimes.of(setting), Supervision(_LONE_TIMEOUT_S)) as process,
    ):
        yield process
