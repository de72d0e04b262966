"""The limits that a container or a batch job puts on this process, by cgroup v1 or v2."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
# Version 1 has no word for no limit, but a number near 2**63.
_NO_LIMIT = 1 << 60


def cpu_quota() -> float | None:
    """Returns the smallest quota of this group and those above it, in cores."""
    quotas = []
    for folder in _folders("cpu"):
        old = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        match _words(folder / "cpu.max") or old:
            case [quota, period] if quota.isdigit():
                quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


@dataclass(frozen=True)
class MemoryLimit:
    folder: Path
    limit_bytes: int
    # Whether the kernel, at this limit, would kill the worker along with its case.
    kills_all: bool

    def available_bytes(self) -> int:
        """Cached files count as available, since the kernel drops them before it kills."""
        used = _number(self.folder, "memory.current", "memory.usage_in_bytes") or 0
        words = _words(self.folder / "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=True))
        # In version 1 only the totals include the groups below.
        names = ("active_file", "inactive_file")
        cached = sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in names)
        return max(0, self.limit_bytes - max(0, used - cached))

    def largest_process(self) -> int | None:
        """Returns the one that the kernel would blame."""
        sizes = {}
        for members in self.folder.rglob("cgroup.procs"):
            # Those of another PID namespace are listed as 0.
            for pid in filter(None, map(int, _words(members))):
                with suppress(psutil.Error):
                    sizes[pid] = psutil.Process(pid).memory_info().rss
        return max(sizes, key=sizes.__getitem__, default=None)


def memory_limits() -> list[MemoryLimit]:
    """The smallest comes first. A larger one may be reached sooner, since others share it."""
    limits, kills_all = [], False
    for folder in _folders("memory"):
        kills_all = kills_all or _number(folder, "memory.oom.group") == 1
        limit = _number(folder, "memory.max", "memory.limit_in_bytes")
        if limit is not None and limit < _NO_LIMIT:
            limits.append(MemoryLimit(folder, limit, kills_all))
    return sorted(limits, key=lambda one: one.limit_bytes)


def _folders(controller: str) -> list[Path]:
    """This group's folder comes first, then those above. A container may see only its own."""
    with suppress(OSError):
        lines = [line.split(":", 2) for line in MEMBERSHIP.read_text().splitlines()]
        # Where both versions are mounted, a controller is in version 1 if that lists it.
        old = [line for line in lines if controller in line[1].split(",")]
        for _, mount, name in old or [line for line in lines if not line[1]]:
            group = Path(name.lstrip("/"))
            # Its folder may list them in another order, but each has a link of its own.
            top = CGROUPS / (mount if not old or (CGROUPS / mount).exists() else controller)
            return [top / one for one in (group, *group.parents)]
    return []


def _number(folder: Path, *names: str) -> int | None:
    words = (word for name in names for word in _words(folder / name))
    return next((int(word) for word in words if word.isdigit()), None)


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
