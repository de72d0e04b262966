"""A cgroup's files, as the kernel lays them out, for limits that a test may not set."""

from benchfleet.scheduler.worker.host import cgroup


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


def confine(folder, monkeypatch, files, membership="0::/"):
    """Returns the folder that stands for /sys/fs/cgroup."""
    write_files(folder / "cgroups", files)
    write_files(folder, {"membership": membership})
    monkeypatch.setattr(cgroup, "CGROUPS", folder / "cgroups")
    monkeypatch.setattr(cgroup, "MEMBERSHIP", folder / "membership")
    return folder / "cgroups"
