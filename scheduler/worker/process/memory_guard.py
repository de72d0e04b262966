"""Sees to it that when memory runs out, one case ends with a reason, and the run goes on."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchfleet.scheduler.worker.errors import CaseEnded, Crowded
from benchfleet.scheduler.worker.host import cgroup
from benchfleet.scheduler.worker.process.tree_memory import kernel_oom_kills

_CHECK_EVERY_S = 0.02
# More than a case can fill between two checks, unless the limit is small.
_RESERVE = 0.05


def offer_to_the_kernel(pid: int) -> None:
    """The kernel then kills this process, or a child of it, sooner than a worker or the driver."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


class MemoryGuard:
    """It steps in only where the kernel would kill the whole cgroup, as it does a pod."""

    def __init__(self) -> None:
        self._limits, self._kills = cgroup.memory_limits(), kernel_oom_kills()
        self._fatal = [limit for limit in self._limits if limit.kills_all]
        self.next_check_at = 0.0 if self._fatal else math.inf

    def check(self, processes: Callable[[], list[psutil.Process]]) -> None:
        """Raises CaseEnded if one of the case's `processes` is to blame, else Crowded."""
        if time.monotonic() < self.next_check_at:
            return
        self.next_check_at = time.monotonic() + _CHECK_EVERY_S
        for limit in self._fatal:
            if limit.available_bytes() < _RESERVE * limit.limit_bytes:
                full = f"{_describe(limit)} was nearly reached"
                if limit.largest_process() in [process.pid for process in processes()]:
                    raise CaseEnded("oom", f"{full}, and the case was its largest user")
                raise Crowded(f"{full}, and another process was its largest user")

    def kernel_kill(self) -> str | None:
        """Returns the reason to give for a SIGKILL, if it was the kernel's."""
        if kernel_oom_kills() <= self._kills:
            return None
        under = f", under {_describe(self._limits[0])}" if self._limits else ""
        return f"the kernel killed the case process for lack of memory{under}"


def _describe(limit: cgroup.MemoryLimit) -> str:
    return f"the cgroup's memory limit of {limit.limit_bytes / 1e9:.2f} GB"
