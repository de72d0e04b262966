"""Starts a warm parent while an embedded Ray is still starting.

Most of a parent's start is preparing the toolchain. That is kept in files, under locks, so the
workers' own parents wait for it or find it done.
"""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from scheduler.process.scratch import Scratch
from scheduler.worker import locks, machine
from scheduler.worker.messages import Brief, Seat
from scheduler.worker.parents import INDUCTOR_BACKENDS, Parents
from schemas.case import Setting
from schemas.suite import Method


def head_start(
    settings: list[Setting], method: Method, whole_run: ExitStack, until_ready: ExitStack
) -> Path | None:
    """Returns the folder for the workers' toolchain. Close `until_ready` before any timing."""
    compiled = [setting for setting in settings if setting.backend in INDUCTOR_BACKENDS]
    if not compiled:
        return None
    folder = whole_run.enter_context(closing(Scratch("benchfleet-toolchain-"))).path
    cpus = machine.usable_cpus()
    # Only if no other job on this host is timing on them.
    if claim := locks.try_claim(locks.core_resources(cpus)):
        claim.close()
        brief, seat = Brief(compiled, method, toolchain_folder=folder), Seat("here", [cpus], 1)
        parents = until_ready.enter_context(closing(Parents(brief, seat, cpus, dict(os.environ))))
        parents.start(parents.runtime(compiled[0]))
    return folder
