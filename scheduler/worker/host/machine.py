"""This machine's processors, and the state that they are in."""

import os
import platform
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

_CPU_FOLDER = Path("/sys/devices/system/cpu")

# For each socket, its physical cores; for each of those, the ids of its hardware threads.
Topology = list[list[list[int]]]


def usable_cpus() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def topology() -> Topology:
    sockets: dict[str | None, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for cpu in usable_cpus():
        socket = _setting(f"cpu{cpu}/topology/physical_package_id")
        sockets[socket][_setting(f"cpu{cpu}/topology/thread_siblings_list") or str(cpu)].append(cpu)
    return [list(cores.values()) for cores in sockets.values()]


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


def state(core: int) -> dict[str, Any]:
    """The row's machine-state columns. Virtual machines hide the governor and turbo."""
    no_turbo, boost = _setting("intel_pstate/no_turbo"), _setting("cpufreq/boost")
    smt = _setting("smt/active")
    return {
        "cpu_name": cpu_name(),
        "cpu_governor": _setting(f"cpu{core}/cpufreq/scaling_governor"),
        "cpu_turbo": no_turbo == "0" if no_turbo else boost and boost == "1",
        "cpu_smt": smt and smt == "1",
        "load_average": os.getloadavg()[0],
        "available_memory_bytes": psutil.virtual_memory().available,
        "platform": platform.platform(),
    }


def _setting(name: str) -> str | None:
    try:
        return (_CPU_FOLDER / name).read_text().strip() or None
    except OSError:
        return None
