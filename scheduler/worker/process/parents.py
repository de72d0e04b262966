"""A worker's warm parents, and the case processes that come from them."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchfleet.scheduler.child.protocol import NewCase, NewTwin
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

# Most cases of a comparison end within seven pairs, so further interpreters would seldom be used.
KEPT_REPLICAS = 14
# They are kept for later cases only while this share of the memory is free.
_SPARE_MEMORY = 0.5
_LONE_TIMEOUT_S = 300


class Parents:
    """There is one for each runtime. `expect` is told the most seconds that each wait may take."""

    def __init__(self, runtimes: Runtimes, expect: Callable[[float], None] = lambda _: None):
        self.runtimes, self._expect = runtimes, expect
        self.fork = runtimes.config.method.isolation == "fork"
        self.scratch = Scratch("benchfleet-")
        self._parents: dict[Runtime, WarmParent] = {}
        self._with_libraries: dict[tuple[Runtime, tuple[str, ...]], WarmParent | None] = {}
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

    def warm_with(self, runtime: Runtime, libraries: tuple[str, ...]) -> WarmParent:
        """Returns a parent that has imported these too, so no other case pays for their memory."""
        parent, key = self.warm(runtime), (runtime, libraries)
        if not (libraries and self.fork):
            return parent
        if key not in self._with_libraries or (
            (kept := self._with_libraries[key]) and not kept.alive
        ):
            self._with_libraries[key] = parent.twin(NewTwin([*libraries]))
        return self._with_libraries[key] or parent

    def warm_all(self, wanted: Iterable[tuple[Runtime, tuple[str, ...]]]) -> None:
        """Those of different runtimes import side by side."""
        by_runtime = defaultdict(set)
        for runtime, libraries in wanted:
            by_runtime[runtime].add(libraries)

        def warm(runtime: Runtime) -> None:
            for libraries in by_runtime[runtime]:
                self.warm_with(runtime, libraries)

        with ThreadPoolExecutor() as pool:
            list(pool.map(warm, by_runtime))

    def make_room(self, replicas: int = KEPT_REPLICAS) -> None:
        """Keeps that many at most. The latest go first, since the fewest cases need them."""
        for runtime in sorted(self._parents, key=lambda runtime: -runtime.replica):
            available, total = machine.memory()
            has_room = runtime.replica < replicas and available >= _SPARE_MEMORY * total
            if has_room or not runtime.replica:
                return
            self._close(runtime)

    def forget(self, python: str) -> None:
        """Ends those of an interpreter that is about to be removed."""
        for runtime in [runtime for runtime in self._parents if runtime.python == python]:
            self._close(runtime)

    def _close(self, runtime: Runtime) -> None:
        self._parents.pop(runtime).close()
        for key in [key for key in self._with_libraries if key[0] == runtime]:
            if twin := self._with_libraries.pop(key):
                twin.close()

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
        libraries: tuple[str, ...] = (),
        beside_another: bool = False,
    ) -> Iterator[CaseProcess]:
        """Starts a fresh case process. Its compile caches are empty unless `cache` is given.

        With `beside_another`, the same runtime may have a second one at the same time.
        """
        # Warming a parent is the worker's cost: it counts against neither timeout nor wall time.
        warming_began = clock.now()
        try:
            parent = self.warm_with(runtime, libraries)
        finally:
            supervision.started += clock.now() - warming_began
        self._expect(supervision.timeout_s - supervision.elapsed_s)
        with ExitStack() as held:
            tmp = held.enter_context(self.empty_folder())
            if beside_another:
                if (twin := parent.twin(NewTwin([], shuffles=True))) is None:
                    parent.abandon()
                    raise InfrastructureFault("the warm parent could not fork")
                parent = held.enter_context(closing(twin))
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
