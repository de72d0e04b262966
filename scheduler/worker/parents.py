"""A worker's warm parents, and the case processes that come from them."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scheduler.process.case_process import CaseProcess, Watch
from scheduler.process.endings import InfrastructureFault
from scheduler.process.interpreter import Interpreter, Launch
from scheduler.process.scratch import Scratch
from scheduler.worker.environment import case_environment
from scheduler.worker.messages import Brief, Seat
from schemas.case import Setting
from schemas.errors import UserError

INDUCTOR_BACKENDS = {"inductor", "aot_inductor"}

Variants = dict[str, str]


class Parents:
    """One for each set of variants, because torch reads most of them when it is imported."""

    def __init__(self, brief: Brief, seat: Seat, cores: list[int], base: dict[str, str]) -> None:
        self.fork = brief.method.isolation == "fork"
        self._brief, self._seat, self._cores, self._base = brief, seat, cores, base
        self._python = _find_python(brief.method.python, base.get("PATH"))
        self.scratch = Scratch("benchfleet-")
        self._parents: dict[frozenset[tuple[str, str]], Interpreter] = {}
        self._closed = False

    def environment(self, variants: Variants) -> dict[str, str]:
        steady = self._brief.method.allocator == "steady"
        return case_environment(self._base, variants, self._seat.threads, self._seat.gpu, steady)

    def warm(self, variants: Variants) -> Interpreter:
        """The parent for these variants, started afresh if the last has died or been used up."""
        key = frozenset(variants.items())
        if self._closed:
            raise InfrastructureFault("the worker is stopping")
        if key not in self._parents or not self._parents[key].alive:
            settings = self._brief.settings
            launch = Launch(
                self._python,
                self.environment(variants),
                self._cores,
                dynamo=any(map(_imports_dynamo, settings)),
                inductor=any(s.backend in INDUCTOR_BACKENDS for s in settings),
            )
            self._parents[key] = Interpreter(launch, self.scratch)
            self._parents[key].warm()
        return self._parents[key]

    @contextmanager
    def empty_folder(self) -> Iterator[Path]:
        folder = self.scratch.new_folder("case-")
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def process(
        self, variants: Variants, watch: Watch, cache: Path | None = None
    ) -> Iterator[CaseProcess]:
        """A fresh case process. Its compile caches are empty unless `cache` is given."""
        # Warming a parent is the worker's cost: it counts against neither timeout nor wall time.
        warming_began = time.monotonic()
        try:
            parent = self.warm(variants)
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


def _imports_dynamo(setting: Setting) -> bool:
    """Optimizers, deterministic mode and dispatch modes all do, even under eager."""
    plain = (setting.backend, setting.mode, setting.kind) == ("eager", "inference", "performance")
    return not plain or setting.precision == "amp" or setting.deterministic


def _find_python(requested: str | None, search_path: str | None) -> str:
    found = shutil.which(requested, path=search_path) if requested else sys.executable
    if found is None:
        raise UserError(f"--python {requested}: no such program on the worker")
    return found
