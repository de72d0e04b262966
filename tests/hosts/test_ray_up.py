"""The shipped cluster.yaml, with the real `ray up` and `ray submit`, on three hosts."""

import getpass
import json
import re
import shutil

import pytest
import yaml

from tests.hosts.network import ADDRESSES, HOSTS, WORKERS, Network
from tests.support.commands import QUICK, ROOT, query
from tests.support.tools import tool
from tests.support.zoos import Zoo

pytestmark = pytest.mark.hosts

# So that no host can take all the cases before another has one.
HELD = """
home = os.path.expanduser("~")
with open(f"{home}/holding", "w") as file: file.write(str(os.getpid()))
while not os.path.exists(f"{home}/go"): time.sleep(0.1)
"""


class Cluster:
    def __init__(self, network):
        self.network, self.checkout = network, network.home("laptop") / "checkout"
        unneeded = shutil.ignore_patterns(".*", "__pycache__", "tests", "results")
        shutil.copytree(ROOT, self.checkout, symlinks=True, ignore=unneeded)
        # Whatever reads this .venv fails.
        (self.checkout / ".venv").mkdir()
        (self.checkout / ".venv/python").symlink_to("gone")
        config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
        # Ray names its ssh sockets in /tmp after the cluster.
        config["cluster_name"] = re.sub(r"\W", "", network.folder.name)
        config["provider"]["head_ip"] = ADDRESSES["head"]
        config["provider"]["worker_ips"] = [ADDRESSES[name] for name in WORKERS]
        config["auth"] = {"ssh_user": getpass.getuser(), "ssh_private_key": str(network.key)}
        (self.checkout / "cluster.yaml").write_text(yaml.safe_dump(config))
        for host in HOSTS:
            # The dependencies are borrowed, but the code is what `ray up` has copied.
            network.export(host, PYTHONPATH=network.folder / "own/home/benchfleet/src")
            resources = {"TPU": 0, "GPU": int(host in WORKERS)}
            network.export(host, RAY_OVERRIDE_RESOURCES=json.dumps(resources))

    def ray(self, command, *arguments):
        return self.network.start("ray", command, "cluster.yaml", *arguments, cwd=self.checkout)

    def submit(self, name, models, *flags, forward=""):
        """With a zoo that only the head is given."""
        zoo = Zoo(self.checkout / name)
        (zoo.path / "shared.py").write_text("WIDTH = 8")
        for model in models:
            zoo.add(model, forward, top="from shared import WIDTH", init=HELD)
        self.ray("rsync-up", f"{name}/", f"{name}/").finish()
        for host in HOSTS:
            for signal in ("holding", "go"):
                (self.network.home(host) / signal).unlink(missing_ok=True)
        flags = ["--zoo", name, "--results", f"{name}-results", *QUICK, *flags]
        return self.ray("submit", "run_suite.py", "--", *flags)

    def holding(self, *hosts):
        return all((self.network.home(host) / "holding").exists() for host in hosts)

    def release(self, *hosts):
        for host in hosts:
            (self.network.home(host) / "go").touch()

    def fetch(self, output):
        """By the advice that the run ends with."""
        shutil.rmtree(self.checkout / "results", ignore_errors=True)
        advice = re.search(r"fetch them with: (.*)", output)[1].split()
        self.network.run(*advice, cwd=self.checkout)
        return query(self.checkout / "results", "select * from attempts order by model, attempt")


@pytest.fixture(scope="module")
def cluster():
    """Its workers are unplugged, so that a run can begin before they join."""
    tool("rsync")
    with Network() as network:
        started = Cluster(network)
        for worker in WORKERS:
            network.plug(worker, False)
        started.ray("up", "--yes").finish()
        yield started


def host_of(row):
    return row["node"].partition(":")[0]


def test_a_run_waits_for_the_gpu_workers_and_both_get_its_zoo(cluster):
    refused = cluster.submit("early", "a", "--wait-for-workers", "1").finish(exit_code=1)
    assert "1 of the cluster file's 3 nodes have joined" in refused
    assert not list(cluster.network.home("head").glob("early-results/*/"))

    run = cluster.submit("first", "abcd")
    run.wait_for(lambda: "waiting up to 600 s" in run.output)
    for worker in WORKERS:
        cluster.network.plug(worker, True)
    run.wait_for(lambda: cluster.holding(*WORKERS))
    cluster.release(*WORKERS)
    rows = cluster.fetch(run.finish())

    assert [(row["model"], row["status"]) for row in rows] == [(name, "ok") for name in "abcd"]
    assert {host_of(row) for row in rows} == {*WORKERS}
    for home in map(cluster.network.home, WORKERS):
        assert not (home / "first").exists()
        assert (home / "benchfleet/scheduler/worker/__pycache__").exists()


def test_a_cut_link_costs_no_row(cluster):
    for worker in WORKERS:
        cluster.network.plug(worker, True)
    run = cluster.submit("second", "abcd")
    run.wait_for(lambda: cluster.holding(*WORKERS))
    cluster.network.plug("worker1", False)
    # Its case goes on to finish, but nobody hears of that.
    cluster.release(*WORKERS)
    rows = cluster.fetch(output := run.finish())

    (lost,) = (row for row in rows if host_of(row) == "worker1")
    assert (lost["status"], lost["attempt"]) == ("crashed", 1)
    assert "was lost" in lost["reason"]
    rows.remove(lost)
    assert [(row["model"], row["status"]) for row in rows] == [(name, "ok") for name in "abcd"]
    assert "another job" not in output


def test_one_case_spans_two_hosts_and_a_cut_link_ends_it_on_both(cluster):
    listening = """
    import psutil
    sockets = psutil.Process().net_connections()
    print(*(f"listens on {one.laddr.ip}" for one in sockets if not one.raddr))
    """
    for worker in WORKERS:
        cluster.network.plug(worker, True)
    flags = ["--training", "--parallel", "fsdp", "--world-size", "2,3"]
    run = cluster.submit("third", "a", *flags, "--performance", "--accuracy", forward=listening)
    run.wait_for(lambda: cluster.holding(*WORKERS))
    cluster.release(*WORKERS)
    rows = cluster.fetch(run.finish())

    assert sorted(row["status"] for row in rows) == ["ok", "ok", "skipped", "skipped"]
    for row in (row for row in rows if row["world_size"] == 2):
        hosts = [node.partition(":")[0] for node in row["rank_nodes"]]
        assert sorted(hosts) == [*WORKERS]
        log = next(cluster.checkout.glob(f"results/*/{row['log_path']}")).read_text()
        for rank, host in enumerate(hosts):
            lines = "".join(re.findall(rf"\[rank {rank}\] (listens.*)", log))
            assert set(re.findall(r"[\d.]{7,}", lines)) == {ADDRESSES[host]}

    flags = ["--training", "--ddp", "--wait-for-workers", "5"]
    run = cluster.submit("fourth", "a", *flags)
    run.wait_for(lambda: cluster.holding(*WORKERS))
    cluster.network.plug("worker2", False)
    lost, *_, last = cluster.fetch(run.finish(exit_code=1))
    assert lost["status"] == "crashed" and re.match(r"rank \d: .*worker.* was lost", lost["reason"])
    assert last["status"] == "not_run" and "only 1 worker(s) are left" in last["reason"]
    assert "launch.py" not in cluster.network.ssh("worker1", "ps -eo args")
    # The worker that was cut off lives until Ray ends it, but its rank must not.
    cluster.network.plug("worker2", True)
    rank = (cluster.network.home("worker2") / "holding").read_text()
    assert rank not in cluster.network.ssh("worker2", "ps -eo pid").split()
