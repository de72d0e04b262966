"""Starts a warm parent while an embedded Ray is still starting.

Most of a parent's start is preparing the toolchain. That is kept in files, under locks, so the
workers' own parents wait for it or find it done.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from scheduler.process.scratch import Scratch
from scheduler.worker import locks, machine
from scheduler.worker.messages import Brief, Seat
from scheduler.worker.parents import INDUCTOR_BACKENDS, Parents
from schemas.case import Setting
from schemas.suite import Method


class HeadStart:
    def __init__(self) -> None:
        # It outlasts the parent that fills it.
        self._scratch = Scratch("benchfleet-toolchain-")
        self.folder: Path = self._scratch.path

    @contextmanager
    def running(self, settings: list[Setting], method: Method) -> Iterator[None]:
        """Leave it before anything is timed."""
        cpus = machine.usable_cpus()
        compiled = [setting for setting in settings if setting.backend in INDUCTOR_BACKENDS]
        if not (compiled and _nobody_is_timing_on(cpus)):
            yield
            return
        brief = Brief(compiled, method, toolchain_folder=self.folder)
        with closing(Parents(brief, Seat("here", [cpus], 1), cpus, dict(os.environ))) as parents:
            parents.start(parents.runtime(compiled[0]))
            yield

    def close(self) -> None:
        self._scratch.close()


def _nobody_is_timing_on(cpus: list[int]) -> bool:
    if claim := locks.try_claim(locks.core_resources(cpus)):
        claim.close()
    return claim is not None
