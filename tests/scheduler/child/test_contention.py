"""A hypervisor and a CPU quota, which are absent here, through the kernel's files."""

import os
from types import SimpleNamespace

import pytest

from benchfleet.scheduler.child.measure import contention


@pytest.fixture
def share(tmp_path, monkeypatch):
    """That of one second on two cores, given what the kernel's accounts gained in it."""
    now = SimpleNamespace(wall=0.0, cpu=0.0)
    clocks = SimpleNamespace(perf_counter=lambda: now.wall, process_time=lambda: now.cpu)
    for name, value in {"PROC": tmp_path, "CGROUPS": tmp_path / "groups", "time": clocks}.items():
        monkeypatch.setattr(contention, name, value)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})

    def write(waited_s=0, stolen_ticks=0, throttled="throttled_usec 0", cgroup="0::/pod/job"):
        files = {
            "self/task/1/schedstat": f"{int(now.cpu * 1e9)} {int(waited_s * 1e9)} 1",
            # This one only woke, and went back to sleep.
            "self/task/2/schedstat": f"{int(now.wall * 1e4)} {int(now.wall * 5e8)} 1",
            "self/cgroup": cgroup,
            "stat": "".join(f"cpu{k} 0 0 0 0 0 0 0 {stolen_ticks} 0 0\n" for k in ("", 0, 1, 2)),
            "groups/pod/cpu.stat": throttled,
            "groups/cpu,cpuacct/pod/job/cpu.stat": throttled,
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    def measured(ran_s=1.0, cgroup="0::/pod/job", **gained):
        write(cgroup=cgroup)
        with contention.Waiting(with_children=False) as waiting:
            now.wall, now.cpu = 1.0, ran_s
            write(cgroup=cgroup, **gained)
        return waiting.share

    contention._quota_files.cache_clear()
    yield measured
    contention._quota_files.cache_clear()


@pytest.mark.parametrize(
    ("gained", "expected"),
    [
        ({}, 0),
        ({"waited_s": 0.25}, 0.25),
        ({"stolen_ticks": 10}, 20 / os.sysconf("SC_CLK_TCK")),
        ({"throttled": "throttled_usec 400000", "waited_s": 0.3}, 0.4),
        ({"throttled": "throttled_time 400000000", "cgroup": "3:cpu,cpuacct:/pod/job"}, 0.4),
        # Its own threads had the cores.
        ({"waited_s": 0.9, "ran_s": 1.95}, 0.05),
    ],
)
def test_each_kind_of_wait_counts_once(share, gained, expected):
    assert share(**gained) == pytest.approx(expected, abs=1e-4)


def test_with_no_accounts_it_is_null(tmp_path, monkeypatch):
    monkeypatch.setattr(contention, "PROC", tmp_path)
    with contention.Waiting(with_children=False) as waiting:
        pass
    assert waiting.share is None
