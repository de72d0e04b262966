"""A cluster of several nodes on loopback, with logical GPUs."""

import json
import os
import shutil
import subprocess
import sys
from itertools import combinations

import pytest

from benchfleet.scheduler.executors.ray.launcher import BOOTSTRAP_FILE
from tests.scheduler.driver.test_run import REPORT_PLACE, places
from tests.support.clusters import LoopbackCluster, processes_using
from tests.support.commands import QUICK, finish, query, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet():
    with LoopbackCluster() as started:
        started.add_node(cpus=0)
        yield started


def cases_that_shared_a_core(results):
    sql = """select model, cores, epoch(started_at) as began, epoch(started_at) + wall_s as ended
             from results"""
    return [
        (first["model"], second["model"])
        for first, second in combinations(query(results, sql), 2)
        if set(first["cores"]) & set(second["cores"])
        and first["began"] < second["ended"]
        and second["began"] < first["ended"]
    ]


def test_with_no_node_in_time_the_request_is_refused(fleet, zoo, tmp_path):
    zoo.add("a")
    done = fleet.run("--zoo", zoo, *QUICK, "--wait-for-workers", 1, cwd=tmp_path)
    assert done.returncode == 2
    assert "has 0 core(s) and no GPU, after waiting 1 s" in done.stderr


def test_nodes_are_used_as_they_come_and_a_lost_one_costs_no_row(fleet, zoo, tmp_path):
    zoo.add(
        "a",
        top="from shared import VALUE",
        init=f"""
        if os.environ["NODE"] == "first":
            print("stuck on the first node", flush=True)
            open("{tmp_path}/stuck", "w").close()
            time.sleep(600)
        """,
    )
    zoo.add("b", top="from shared import VALUE", init=f"open('{tmp_path}/second', 'w').close()")
    (zoo.path / "shared.py").write_text("VALUE = 1")
    flags = ["--zoo", zoo, *QUICK, "--workers", 2, "--wait-for-workers", 120]
    driver = fleet.start_run(*flags, cwd=tmp_path)

    first = fleet.add_node(cpus=1, environment={"NODE": "first"})
    wait_until((tmp_path / "stuck").exists)
    # No node can read the user's folder from here on.
    shutil.rmtree(zoo.path)
    second = fleet.add_node(cpus=1, environment={"NODE": "second"})
    wait_until((tmp_path / "second").exists)
    fleet.kill_node(first)
    done = finish(driver)
    fleet.kill_node(second)

    assert done.returncode == 0, done.stderr
    assert "nodes will be used as they come" in done.stderr
    lost, again, other = query(
        tmp_path / "results", "select * from attempts order by model, attempt"
    )
    assert [row["status"] for row in (lost, again, other)] == ["crashed", "ok", "ok"]
    assert lost["reason"].endswith("died (during load)\nstuck on the first node")
    assert lost["node"] != again["node"] == other["node"]
    assert (processes_using(fleet.tmp), list(fleet.tmp.glob("b*"))) == ([], [])


@pytest.fixture
def head():
    with LoopbackCluster() as started:
        started.add_node(cpus=2)
        yield started


def describe_workers(cluster, **kind):
    """As `ray up` would have."""
    config = {"provider": {"type": "local"}, "max_workers": 1, "available_node_types": {"w": kind}}
    (cluster.home / BOOTSTRAP_FILE).write_text(json.dumps(config))


def test_the_heads_cpu_is_timed_only_on_request_or_once_no_gpu_can_come(head, zoo, tmp_path):
    zoo.add("a")
    flags = ["--zoo", zoo, *QUICK]
    unknown = head.run(*flags, "--wait-for-workers", 1, "--results", "unknown", cwd=tmp_path)
    assert "no GPU has joined, so this run times CPUs" in unknown.stderr

    describe_workers(head, min_workers=1, max_workers=1)
    refused = head.run(*flags, "--wait-for-workers", 0, cwd=tmp_path)
    assert refused.returncode == 2
    assert "1 of the cluster file's 2 nodes have joined" in refused.stderr
    assert not list(tmp_path.glob("results/*/"))
    asked = head.run(*flags, "--device", "cpu", cwd=tmp_path)
    assert (asked.returncode, "waiting up to" in asked.stderr) == (0, False)

    driver = head.start_run(*flags, cwd=tmp_path)
    assert any("waiting up to 600 s" in line for line in driver.stderr)
    head.add_node(cpus=1)
    assert finish(driver).returncode == 0


def test_gpu_nodes_that_start_on_demand_are_asked_for(head, zoo, tmp_path):
    zoo.add("a")
    describe_workers(head, min_workers=0, max_workers=1, resources={"GPU": 1})
    driver = head.start_run("--zoo", zoo, *QUICK, cwd=tmp_path)
    assert any("has GPU nodes, but none has joined" in line for line in driver.stderr)
    asked = (
        "import ray; from ray.experimental.internal_kv import _internal_kv_get as get;"
        f"ray.init(address='{head.address}'); print(get('autoscaler_resource_request'))"
    )
    environment = os.environ | head.environment
    assert b"GPU" in subprocess.check_output([sys.executable, "-c", asked], env=environment)
    head.add_node(cpus=1, gpus=1)
    done = finish(driver)
    assert done.returncode == 0, done.stderr
    assert "torch can use no GPU" in done.stderr


def test_logical_gpus_on_a_mixed_cluster(zoo, tmp_path):
    for name in "abcdef":
        zoo.add(name, init=REPORT_PLACE + "time.sleep(0.5)")
    flags = ["--zoo", zoo, *QUICK]
    with LoopbackCluster() as mixed:
        mixed.add_node(cpus=2, gpus=3, card="A100", environment={"CUDA_VISIBLE_DEVICES": "4,6,7"})
        mixed.add_node(cpus=2, gpus=1, card="T4")
        refused = mixed.run(*flags, cwd=tmp_path)
        done = mixed.run(*flags, "--device-name", "a100", "--no-steal", cwd=tmp_path)

    assert refused.returncode == 2
    assert "unlike devices (A100, T4)" in refused.stderr
    assert done.returncode == 0, done.stderr
    assert "torch can use no GPU" in done.stderr
    seen = places(tmp_path / "results")
    cards = {
        (row["worker"], seen[row["model"]]["environment"]["CUDA_VISIBLE_DEVICES"])
        for row in query(tmp_path / "results")
    }
    assert sorted(card for _, card in cards) == ["4", "6", "7"]
    assert {len(place["cores"]) for place in seen.values()} <= {1, 2}
    assert not any(place["file"].startswith(str(zoo)) for place in seen.values())
    assert cases_that_shared_a_core(tmp_path / "results") == []


def test_two_jobs_on_one_host_take_turns_and_share_a_results_folder(cluster, fleet, zoo, tmp_path):
    zoo.add(
        "a",
        init=f"""
        open("{tmp_path}/timing", "w").close()
        while not os.path.exists("{tmp_path}/go"): time.sleep(0.05)
        """,
    )
    zoo.add("b")
    # Two Rays that know nothing of each other, each with a worker on the same cores.
    node = fleet.add_node(cpus=os.cpu_count())
    first = cluster.start_run("--zoo", zoo, *QUICK, cwd=tmp_path)
    wait_until((tmp_path / "timing").exists)
    second = fleet.start_run("--zoo", zoo, *QUICK, "--workers", 1, cwd=tmp_path)
    assert any("waiting for core" in line for line in second.stderr)
    (tmp_path / "go").touch()
    assert [finish(job).returncode for job in (first, second)] == [0, 0]
    fleet.kill_node(node)

    rows = query(tmp_path / "results")
    assert (len(rows), len({row["run_id"] for row in rows})) == (4, 2)
    assert cases_that_shared_a_core(tmp_path / "results") == []
