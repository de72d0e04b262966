"""Whole runs with cases on several devices."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.clusters import processes_using
from tests.support.commands import QUICK, cli, finish, query, run, wait_until
from tests.support.tools import on_loopback_alone, tool
from tests.support.zoos import RANKS

GROUPS = """
import json, ray
ray.init(log_to_driver=False)
groups = ray.util.placement_group_table().values()
print(json.dumps([[one["state"], len(one["bundles"])] for one in groups]))
"""


@pytest.mark.slow
def test_each_size_gets_a_row_and_nothing_leaves_loopback(zoo, tmp_path, tmp_path_factory):
    zoo.add("a")
    zoo.add("killed", "if RANK: os.kill(os.getpid(), 9)", top=RANKS, metadata="cost_s: 999")
    scratch, trace = tmp_path_factory.mktemp("t"), tmp_path / "trace"
    tracing = [tool("strace"), "-f", "--seccomp-bpf", "-qq", "-o", trace, "-e", "bind,connect"]
    sizes = f"1,2,{os.cpu_count() + 1}"
    flags = ["--zoo", zoo, *QUICK, "--training", "--parallel=fsdp", "--world-size", sizes]
    prefix, environment = [*on_loopback_alone(), *tracing], {"TMPDIR": str(scratch)}
    done = run(*flags, cwd=tmp_path, prefix=prefix, environment=environment)
    assert done.returncode == 1, done.stderr

    one, two, too_many, _, killed, _ = query("results", "from attempts order by model, world_size")
    assert [row["status"] for row in (one, two, too_many)] == ["ok", "ok", "skipped"]
    assert re.match(r"it needs \d+ devices at once, but .* has \d+ core", too_many["reason"])
    assert too_many["finished_at"] < one["finished_at"] < two["started_at"]
    assert one["threads"] == two["threads"] and len({*two["cores"]}) == 2 * two["threads"]
    whole = two["throughput_per_s"] / one["throughput_per_s"]
    assert [one["scaling_efficiency"], two["scaling_efficiency"]] == pytest.approx([1, whole / 2])
    assert killed["reason"].startswith("rank 1: the case process was killed by SIGKILL")

    calls = re.findall(
        r'port=htons\((\d+)\).*?inet_\w+\((?:AF_INET6, )?"([^"]+)"', trace.read_text()
    )
    assert {address for _, address in calls} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert calls and "53" not in dict(calls), "a name was looked up"
    assert (list(scratch.iterdir()), processes_using(scratch)) == ([], [])

    gated = cli("gate", "--actual=results", "--expected=results", "--format=json")
    assert all(f"world_size={size}" in gated.stdout for size in "12"), gated.output
    history = json.loads(cli("history", "results", "--model=a", "--format=json").stdout)
    assert {one["latency_ms"], two["latency_ms"]} <= {
        v for row in history for v in row.values() if isinstance(v, float)
    }


def test_a_size_that_can_never_be_met_starts_no_worker(local, zoo, tmp_path):
    zoo.add("a")
    done = local.run("--zoo", zoo, *QUICK, "--ddp", "--workers=1", cwd=tmp_path)
    assert done.returncode == 3 and "preparing" not in done.stderr
    (row,) = query("results")
    assert row["reason"] == "it needs 2 devices at once, but --workers is 1"


def test_a_placement_group_holds_the_devices_and_a_lost_worker_is_tried_again(
    cluster, zoo, tmp_path
):
    stuck = f"""
    if RANK and not os.path.exists("{tmp_path}/stuck"):
        open("{tmp_path}/core", "w").write(str(os.getpid()))
        os.rename("{tmp_path}/core", "{tmp_path}/stuck")
        time.sleep(600)
    """
    zoo.add("a", stuck, top=RANKS)
    driver = cluster.start_run("--zoo", zoo, *QUICK, "--training", "--ddp", cwd=tmp_path)
    wait_until(Path("stuck").exists)
    asking = [sys.executable, "-c", GROUPS]
    groups = subprocess.check_output(asking, env=os.environ | cluster.environment, cwd="/")
    assert ["CREATED", 2] in json.loads(groups)

    rank = psutil.Process(int(Path("stuck").read_text()))
    (worker,) = (
        one for one in cluster.workers(driver) if one.cpu_affinity() == rank.cpu_affinity()
    )
    worker.send_signal(signal.SIGKILL)
    assert finish(driver).returncode == 0
    lost, again = query("results", "from attempts order by attempt")
    assert (lost["status"], again["status"]) == ("crashed", "ok") and not rank.is_running()
    assert lost["reason"].startswith("rank 1: its worker was lost"), lost["reason"]
