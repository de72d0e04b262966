"""This machine's processors, and the state that they are in."""

import os
import platform
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from benchfleet.scheduler.worker.host import cgroup

_CPU_FOLDER = Path("/sys/devices/system/cpu")

# For each socket, its physical cores; for each of those, the ids of its hardware threads.
Topology = list[list[list[int]]]


def usable_cpus() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def topology() -> Topology:
    sockets: dict[str | None, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    # So that neighbours in the list share a NUMA node, however the cores are numbered.
    for cpu in sorted(usable_cpus(), key=_numa_node):
        socket = _setting(f"cpu{cpu}/topology/physical_package_id")
        sockets[socket][_setting(f"cpu{cpu}/topology/thread_siblings_list") or str(cpu)].append(cpu)
    return [list(cores.values()) for cores in sockets.values()]


def _numa_node(cpu: int) -> int:
    links = (_CPU_FOLDER / f"cpu{cpu}").glob("node[0-9]*")
    return next((int(link.name.removeprefix("node")) for link in links), 0)


@dataclass(frozen=True)
class Processors:
    """What this process may use of the machine's."""

    topology: Topology
    quota: float | None
    # Whether that is less than all of them, as under a cpuset or a quota.
    confined: bool

    @property
    def count(self) -> int:
        """Returns how many threads can run without being throttled; one at the least."""
        usable = sum(len(core) for socket in self.topology for core in socket)
        return max(1, min(usable, int(usable if self.quota is None else self.quota)))


def processors() -> Processors:
    usable, quota = len(usable_cpus()), cgroup.cpu_quota()
    confined = min(usable, quota or usable) < (psutil.cpu_count() or usable)
    return Processors(topology(), quota, confined)


def memory() -> tuple[int, int]:
    """Returns the bytes still free and the total, of the host or of this process's cgroup."""
    host, limits = psutil.virtual_memory(), cgroup.memory_limits()
    return (
        min([host.available, *(limit.available_bytes() for limit in limits)]),
        min([host.total, *(limit.limit_bytes for limit in limits)]),
    )


@cache
def cpu_name() -> str:
    with suppress(OSError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return platform.machine()


@dataclass(frozen=True)
class MachineState:
    """Virtual machines hide the governor and turbo."""

    cpu_name: str
    cpu_governor: str | None
    cpu_turbo: bool | None
    cpu_smt: bool | None
    load_average: float
    available_memory_bytes: int
    platform: str
    cpu_quota: float | None = None
    cgroup_memory_bytes: int | None = None


def state(core: int) -> MachineState:
    no_turbo, boost = _switch("intel_pstate/no_turbo"), _switch("cpufreq/boost")
    return MachineState(
        cpu_name(),
        _setting(f"cpu{core}/cpufreq/scaling_governor"),
        boost if no_turbo is None else not no_turbo,
        _switch("smt/active"),
        os.getloadavg()[0],
        memory()[0],
        platform.platform(),
        cgroup.cpu_quota(),
        next((limit.limit_bytes for limit in cgroup.memory_limits()), None),
    )


def _switch(name: str) -> bool | None:
    return None if (value := _setting(name)) is None else value == "1"


def _setting(name: str) -> str | None:
    try:
        return (_CPU_FOLDER / name).read_text().strip() or None
    except OSError:
        return None


def pin(process: psutil.Process, cores: list[int]) -> None:
    """Pins every thread of the process, which only Linux can do."""
    if sys.platform == "linux":
        for thread in process.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)
