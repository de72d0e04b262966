"""A worker's warm parents, and the case processes that come from them."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from scheduler.process.case_process import CaseProcess, Watch
from scheduler.process.endings import InfrastructureFault
from scheduler.process.interpreter import Interpreter, Launch
from scheduler.process.scratch import Scratch
from scheduler.worker.environment import case_environment
from scheduler.worker.messages import Brief, Seat
from schemas.case import Setting
from schemas.errors import UserError
from schemas.suite import Method

INDUCTOR_BACKENDS = {"inductor", "aot_inductor"}
# Replicas are kept for later cases only while this share of the memory is free.
_SPARE_MEMORY = 0.5


@dataclass(frozen=True)
class Runtime:
    """All that is fixed when an interpreter starts. Torch reads most variants on import."""

    python: str
    variants: tuple[tuple[str, str], ...]
    threads: int
    allocator: str
    # Runtimes that differ only in this are independent starts of the same thing.
    replica: int = 0


class Parents:
    """One for each runtime."""

    def __init__(self, brief: Brief, seat: Seat, cores: list[int], base: dict[str, str]) -> None:
        self.fork = brief.method.isolation == "fork"
        self._brief, self._seat, self._cores, self._base = brief, seat, cores, base
        self.scratch = Scratch("benchfleet-")
        self._parents: dict[Runtime, Interpreter] = {}
        self._closed = False

    def runtime(self, setting: Setting, method: Method | None = None, replica: int = 0) -> Runtime:
        method, variants = method or self._brief.method, dict(setting.env)
        if path := variants.get("PYTHONPATH"):
            entries = (str(self._brief.working_folder / entry) for entry in path.split(os.pathsep))
            variants["PYTHONPATH"] = os.pathsep.join(entries)
        return Runtime(
            self._find_python(setting.python or method.python),
            tuple(sorted(variants.items())),
            method.threads or self._seat.threads,
            method.allocator,
            replica,
        )

    def environment(self, runtime: Runtime) -> dict[str, str]:
        variants, steady = dict(runtime.variants), runtime.allocator == "steady"
        return case_environment(self._base, variants, runtime.threads, self._seat.gpu, steady)

    def start(self, runtime: Runtime) -> Interpreter:
        """Its parent, started afresh if the last has died or been used up. It does not wait."""
        if self._closed:
            raise InfrastructureFault("the worker is stopping")
        if runtime not in self._parents or not self._parents[runtime].alive:
            settings = self._brief.settings
            launch = Launch(
                runtime.python,
                self.environment(runtime),
                self._cores,
                self._brief.toolchain_folder or self.scratch.path,
                dynamo=any(map(_imports_dynamo, settings)),
                inductor=any(s.backend in INDUCTOR_BACKENDS for s in settings),
            )
            self._parents[runtime] = Interpreter(launch, self.scratch)
        return self._parents[runtime]

    def warm(self, runtime: Runtime) -> Interpreter:
        parent = self.start(runtime)
        parent.wait_until_warm()
        return parent

    def make_room(self) -> None:
        """The latest replicas go first, since the fewest cases need them."""
        for runtime in sorted(self._parents, key=lambda runtime: -runtime.replica):
            memory = psutil.virtual_memory()
            if not runtime.replica or memory.available >= _SPARE_MEMORY * memory.total:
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
        self, runtime: Runtime, watch: Watch, cache: Path | None = None
    ) -> Iterator[CaseProcess]:
        """A fresh case process. Its compile caches are empty unless `cache` is given."""
        # Warming a parent is the worker's cost: it counts against neither timeout nor wall time.
        warming_began = time.monotonic()
        try:
            parent = self.warm(runtime)
        finally:
            watch.started += time.monotonic() - warming_began
        with (
            self.empty_folder() as tmp,
            CaseProcess(parent, self.fork, tmp, cache or tmp / "cache", watch) as process,
        ):
            yield process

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

    def _find_python(self, requested: str | None) -> str:
        if requested is None:
            return sys.executable
        # Not resolved: a virtual environment's python is a link that must not be followed.
        name = str(self._brief.working_folder / requested) if "/" in requested else requested
        if (found := shutil.which(name, path=self._base.get("PATH"))) is None:
            raise UserError(f"--python {requested}: no such program on the worker")
        return found


def _imports_dynamo(setting: Setting) -> bool:
    """Optimizers, deterministic mode and dispatch modes all do, even under eager."""
    plain = (setting.backend, setting.mode, setting.kind) == ("eager", "inference", "performance")
    return not plain or setting.precision == "amp" or setting.deterministic
