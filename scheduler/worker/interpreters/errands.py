"""A case process on this machine, for a command that needs torch but no worker."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from scheduler.process.case_process import CaseProcess, Watch
from scheduler.worker.host import machine
from scheduler.worker.interpreters.parents import Parents
from scheduler.worker.interpreters.runtimes import Runtimes
from scheduler.worker.messages import Brief, Seat
from schemas.case import Setting
from schemas.suite import Method

_TIMEOUT_S = 300


@contextmanager
def errand_process(python: str | None, backend: str = "eager") -> Iterator[CaseProcess]:
    """It sees every core and every card."""
    cpus, setting = machine.usable_cpus(), Setting(backend=backend)
    brief = Brief([setting], Method(python=python, isolation="spawn"))
    seat = Seat("here", [cpus], threads=1, gpu=True)
    with (
        closing(Parents(Runtimes(brief, seat, cpus))) as parents,
        parents.process(parents.runtimes.of(setting), Watch(_TIMEOUT_S)) as process,
    ):
        yield process
