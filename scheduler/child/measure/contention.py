"""How much of a timed span the case spent waiting for a core, by the kernel's own accounts."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

PROC = Path("/proc")
CGROUPS = Path("/sys/fs/cgroup")
_IDLE_S = 5e-5
_THROTTLED_UNITS_S = {"throttled_usec": 1e-6, "throttled_time": 1e-9}
# The names of the threads that carry a rank's collectives.
_CARRIERS = re.compile(r"gloo|nccl|tcpstore", re.IGNORECASE)


@dataclass(frozen=True)
class _Reading:
    # For each thread: the seconds that it has run, and that it has waited to.
    threads: dict[str, tuple[float, float]]
    # By the hypervisor, from the case's cores.
    stolen_s: float
    throttled_s: float
    ended_children_s: float


class Waiting:
    """`share` is None where the system keeps no such accounts."""

    def __init__(self, with_children: bool) -> None:
        self._with_children = with_children
        self.share: float | None = None

    def __enter__(self) -> Self:
        self._before = _read(self._with_children)
        self._started, self._cpu_s = time.perf_counter(), time.process_time()
        return self

    def __exit__(self, *_: object) -> None:
        wall_s, ran_s = time.perf_counter() - self._started, time.process_time() - self._cpu_s
        before, after = self._before, _read(self._with_children)
        # A child that has ended took its accounts with it.
        ended = self._with_children and after.ended_children_s > before.ended_children_s
        if ended or not after.threads:
            return
        spans = [
            [new - old for new, old in zip(now, before.threads.get(name, (0, 0)), strict=True)]
            for name, now in after.threads.items()
        ]
        ran = sum(ran for ran, _ in spans)
        # Every thread wakes when a stopped process goes on, and an idle one's wait delays nothing.
        waited = sum(waited for ran, waited in spans if ran > _IDLE_S)
        # Some kernels count throttled time as waiting too.
        waited_s = max(waited, after.throttled_s - before.throttled_s)
        waited_s += after.stolen_s - before.stolen_s
        # The rest of a wait was for the case's own threads, which is part of its work.
        others_s = len(os.sched_getaffinity(0)) * wall_s - max(ran, ran_s)
        self.share = max(0, min(waited_s, others_s, wall_s)) / wall_s


def _read(with_children: bool) -> _Reading:
    threads = {}
    for process in _process_group() if with_children else [PROC / "self"]:
        with suppress(OSError):
            for thread in (process / "task").iterdir():
                if accounts := _words(thread / "schedstat"):
                    ran_s, waited_s = int(accounts[0]) / 1e9, int(accounts[1]) / 1e9
                    # A rank idles while it waits for the others, so idle time cannot tell whether
                    # it waited for these. What they ran is therefore taken off its wait.
                    carries = _CARRIERS.search("".join(_words(thread / "comm")))
                    threads[thread.name] = ran_s, -ran_s if carries else waited_s
    if not threads:
        return _Reading({}, 0, 0, 0)
    return _Reading(threads, _stolen_s(), _throttled_s(), sum(os.times()[2:4]))


def _process_group() -> list[Path]:
    members = []
    for process in PROC.glob("[0-9]*"):
        with suppress(OSError):
            members += [process] * (os.getpgid(int(process.name)) == os.getpgrp())
    return members


def _stolen_s() -> float:
    words, ours = _words(PROC / "stat"), {f"cpu{core}" for core in os.sched_getaffinity(0)}
    ticks = sum(int(words[k + 8]) for k, word in enumerate(words) if word in ours)
    return ticks / os.sysconf("SC_CLK_TCK")


def _throttled_s() -> float:
    return sum(
        int(words[k + 1]) * _THROTTLED_UNITS_S[word]
        for words in map(_words, _quota_files())
        for k, word in enumerate(words)
        if word in _THROTTLED_UNITS_S
    )


@cache
def _quota_files() -> list[Path]:
    """The quota may be on this process's cgroup or on any above it."""
    files: list[Path] = []
    for line in _words(PROC / "self/cgroup"):
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            group = Path(name.lstrip("/"))
            files += [CGROUPS / controllers / one / "cpu.stat" for one in (group, *group.parents)]
    return [file for file in files if file.exists()]


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
