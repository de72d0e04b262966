"""A container's limits, through the kernel's files."""

import os
from dataclasses import replace

import psutil
import pytest

from benchfleet.scheduler.executors.gpus import ChosenGpus
from benchfleet.scheduler.executors.placement import Demand, place_workers, this_machine
from benchfleet.scheduler.worker.host import cgroup, machine
from benchfleet.scheduler.worker.process import memory_guard
from tests.support.cgroups import confine, write_files
from tests.support.workers import started_worker

MB = 10**6
V1 = "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n2:cpuset:/docker/1\n0::/"


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/a", {"pod/cpu.max": "50000 50000", "pod/a/cpu.max": "400000 100000"}, 1),
        ("0::/pod/a", {"other/cpu.max": "50000 50000"}, None),
        (V1, v1_quota("cpu,cpuacct/docker/1", 50000) | v1_quota("cpu,cpuacct", -1), 0.5),
        # Older kernels list the controllers in another order than their folder's name.
        ("3:cpuacct,cpu:/job", v1_quota("cpu/job", 200000), 2),
        # Docker mounts the container's own group at the top.
        (V1, v1_quota("cpu,cpuacct", 300000), 3),
    ],
)
def test_the_quota_is_the_least_of_the_groups_above(
    tmp_path, monkeypatch, membership, files, quota
):
    confine(tmp_path, monkeypatch, files, membership)
    assert cgroup.cpu_quota() == quota


V2_MEMORY = {
    "pod/memory.max": 100 * MB,
    "pod/memory.current": 90 * MB,
    "pod/memory.stat": f"anon {60 * MB}\nactive_file {10 * MB}\ninactive_file {20 * MB}",
    "pod/a/memory.max": "max",
}
V1_MEMORY = {
    "memory/memory.limit_in_bytes": 9223372036854771712,
    "memory/docker/memory.limit_in_bytes": 100 * MB,
    "memory/docker/memory.usage_in_bytes": 90 * MB,
    "memory/docker/memory.stat": f"inactive_file 0\ntotal_inactive_file {30 * MB}",
}


@pytest.mark.parametrize(("membership", "files"), [("0::/pod/a", V2_MEMORY), (V1, V1_MEMORY)])
def test_available_memory_is_within_the_limit(tmp_path, monkeypatch, membership, files):
    confine(tmp_path, monkeypatch, files, membership)
    assert [limit.limit_bytes for limit in cgroup.memory_limits()] == [100 * MB]
    assert machine.memory() == (40 * MB, 100 * MB)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """One of 64 cores, of which this job is given some."""
    monkeypatch.setattr(psutil, "cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "_CPU_FOLDER", tmp_path / "cpus")

    def given(cores=64, quota=None, **gpus):
        monkeypatch.setattr(machine, "usable_cpus", lambda: list(range(cores)))
        confine(tmp_path, monkeypatch, {"cpu.max": f"{int(quota * 100) if quota else 'max'} 100"})
        return this_machine(ChosenGpus(**gpus))

    return given


def placed(node, **demand):
    return [placement for _, placement in place_workers([node], Demand(**demand))]


@pytest.mark.parametrize(
    ("limits", "threads"),
    [({}, 8), ({"cores": 12}, 12), ({"quota": 6}, 6), ({"cores": 12, "withheld": 1}, 6)],
)
def test_cores_are_divided_among_cards_only_once(host, limits, threads):
    (placement,) = placed(host(ids=("0",), hidden=7, **limits))
    assert (placement.threads, placement.warning) == (threads, None)


def test_threads_fit_the_quota_and_what_cannot_is_warned_of(host):
    assert [(one.threads, one.warning) for one in placed(host(quota=2.5))] == [(2, None)]
    (half,) = placed(host(quota=0.5))
    assert (half.threads, "quota of 0.5" in half.warning) == (1, True)
    assert (
        "2 worker(s) of 4 thread(s)" in placed(host(quota=4, ids=("0", "1")), threads=4)[0].warning
    )
    assert not placed(node := host(quota=2), threads=4)
    assert "2 core(s) under a CPU quota of 2" in node.describe()


def test_pods_under_quotas_do_not_all_prefer_the_same_cores(host):
    def first_choice(node, label):
        return tuple(placed(replace(node, label=label))[0].core_sets[0])

    pod = host(quota=2)
    assert len({first_choice(pod, f"pod-{k}") for k in range(8)}) > 4
    # Or the driver could not foresee it.
    assert first_choice(pod, "pod-1") == first_choice(pod, "pod-1")


def test_a_set_of_cores_keeps_to_one_numa_node(host, tmp_path):
    write_files(tmp_path / "cpus", {f"cpu{cpu}/node{cpu % 2}": "" for cpu in range(4)})
    assert placed(host(cores=4), workers=2)[0].core_sets == [[0, 2], [1, 3]]


@pytest.mark.slow
def test_a_worker_passes_on_its_placements_warning(tmp_path):
    with started_worker(tmp_path, place={"warning": "a tight quota"}) as bench:
        assert "a tight quota" in bench.worker.next_update().notices


@pytest.fixture
def pod(tmp_path, monkeypatch):
    files = {"memory.max": 1000 * MB, "memory.current": 100 * MB, "memory.oom.group": 1}
    return confine(tmp_path, monkeypatch, files | {"cpu.max": "150000 100000"})


def filling(pod, largest="os.getpid()", nap_s=200):
    return f"""
        open('{pod}/cgroup.procs', 'w').write(f'0 {{{largest}}}')
        open('{pod}/memory.current', 'w').write('{990 * MB}')
        time.sleep({nap_s})
    """


def test_a_row_has_its_limits(plain_worker, pod):
    first_to_go = "assert open('/proc/self/oom_score_adj').read() == '1000\\n'"
    row = plain_worker.measure(init=first_to_go, backend="eager")
    assert (row.status, row.cpu_quota, row.cgroup_memory_bytes) == ("ok", 1.5, 1000 * MB)
    assert row.available_memory_bytes <= 900 * MB


def test_a_case_is_ended_before_the_kernel_would_kill_the_whole_pod(plain_worker, pod):
    row = plain_worker.measure(init=filling(pod))
    assert (row.status, row.phase) == ("oom", "load")
    assert "memory limit of 1.00 GB" in row.reason


def test_a_case_is_not_blamed_for_another_process_that_fills_the_pod(plain_worker, pod):
    row = plain_worker.measure(init=filling(pod, largest=os.getpid()))
    assert plain_worker.outcome.infrastructure_fault
    assert "another process was its largest user" in row.reason


def test_a_kernel_that_kills_one_process_is_left_to_do_so(plain_worker, pod, monkeypatch):
    write_files(pod, {"memory.oom.group": 0})
    assert plain_worker.measure(init=filling(pod, nap_s=0.3), backend="eager").status == "ok"
    monkeypatch.setattr(memory_guard, "kernel_oom_kills", iter([0, 1]).__next__)
    row = plain_worker.measure("os.kill(os.getpid(), signal.SIGKILL)", backend="eager")
    assert (row.status, "under the cgroup's memory limit of 1.00 GB" in row.reason) == ("oom", True)
