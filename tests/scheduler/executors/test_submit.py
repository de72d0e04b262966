"""The two ways of handing a run to a cluster: `ray submit` and `ray job submit`."""

import getpass
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from benchfleet.scheduler.executors.base import Expected
from benchfleet.scheduler.executors.ray import launcher
from benchfleet.scheduler.executors.ray.connection import loopback_environment
from benchfleet.scheduler.worker.process.scratch import Scratch
from tests.support.clusters import RAY, LoopbackCluster
from tests.support.commands import QUICK, ROOT, query
from tests.support.tools import in_namespaces, tool
from tests.support.zoos import Zoo

BIN = str(Path(sys.executable).parent)


@pytest.fixture
def folder():
    # Short, for the sake of Ray's sockets.
    scratch = Scratch("t", "/tmp")
    yield scratch.path
    scratch.close()


def copy_mounted_files(project):
    project.mkdir()
    mounts = yaml.safe_load((ROOT / "cluster.yaml").read_text())["file_mounts"].values()
    command = [tool("rsync"), "-a", "--exclude=__pycache__", "--exclude=*.egg-info"]
    subprocess.run([*command, *mounts, project], cwd=ROOT, check=True)


def prepare_head_node(folder):
    """A private sshd's keys and settings, and a home whose shell keeps Ray on loopback."""
    (home := folder / "head").mkdir()
    for key in ("host", "user"):
        subprocess.run(
            [tool("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nSetEnv HOME={home}\n"
    )
    variables = loopback_environment(home) | {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "RAY_TMPDIR": str(folder),
        "BENCHFLEET_LOCK_DIR": os.environ["BENCHFLEET_LOCK_DIR"],
    }
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    (home / ".bashrc").write_text("".join(exports) + "cd\n")
    return home, variables


@pytest.mark.slow
def test_ray_up_and_ray_submit_on_the_shipped_cluster_file(folder):
    sshd = tool("sshd")
    private = in_namespaces("--net", "--pid", "--fork", "--mount-proc", "--kill-child")
    home, variables = prepare_head_node(folder)
    project = folder / "project"
    copy_mounted_files(project)
    shutil.copy(ROOT / "run_suite.py", project)
    Zoo(project / "zoo").add("mine")
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    config["provider"]["head_ip"] = "127.0.0.1"
    config["auth"] = {"ssh_user": getpass.getuser(), "ssh_private_key": str(folder / "user")}
    (project / "cluster.yaml").write_text(yaml.safe_dump(config))
    (laptop := folder / "laptop").mkdir()

    done = subprocess.run(
        [*private, "bash", Path(__file__).with_name("ray_submit.sh"), folder, sshd],
        env=os.environ | variables | loopback_environment(laptop),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout
    assert "benchfleet is already installed" in done.stdout
    assert "attaching to auto" in done.stdout
    assert "starting Ray" not in done.stdout
    (row,) = query(project / "results")
    assert (row["model"], row["status"]) == ("mine", "ok")
    assert query(home / "results") == [row]


def test_a_node_without_benchfleet_installs_it_and_stays_activated(tmp_path):
    """Installing torch again would take minutes, so make finds the environment up to date."""
    project, home = tmp_path / "benchfleet", tmp_path
    copy_mounted_files(project)
    (project / ".venv").mkdir()
    (project / ".venv/installed-all").touch()
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    for _ in range(2):
        subprocess.run(["sh", project / "scripts/install-node.sh"], env=environment, check=True)
    assert (home / ".bashrc").read_text() == f'\nexport PATH="{project}/.venv/bin:$PATH"\n'


def test_the_mounted_files_are_all_that_an_install_needs(tmp_path):
    copy_mounted_files(project := tmp_path / "project")
    build = "from setuptools import build_meta; build_meta.build_editable('..')"
    subprocess.run([sys.executable, "-c", build], cwd=project, check=True)
    done = subprocess.run(
        [sys.executable, "-m", "benchfleet", "validate"],
        env=os.environ | {"PYTHONPATH": str(project / "src"), "PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (project / "model_zoo/__pycache__").exists()


@pytest.mark.parametrize(
    ("name", "addresses", "expected"),
    [
        ("cluster.yaml", [], Expected(1, gpus=False, most_nodes=1)),
        ("cluster.yaml", ["192.0.2.11", "192.0.2.12"], Expected(3, gpus=False, most_nodes=3)),
        ("examples/cluster-aws.yaml", [], Expected(1, gpus=True, most_nodes=5)),
    ],
)
def test_the_nodes_to_expect_are_read_from_what_ray_up_leaves(
    name, addresses, expected, tmp_path, monkeypatch
):
    from ray.autoscaler._private.util import prepare_config

    config = yaml.safe_load((ROOT / name).read_text())
    config["provider"]["worker_ips"] = addresses
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / launcher.BOOTSTRAP_FILE).write_text(json.dumps(prepare_config(config)))
    assert launcher.expected_nodes() == expected


def test_a_head_node_is_told_from_a_home_that_only_keeps_ray_quiet(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    loopback_environment(tmp_path)
    assert (launcher.choose_address(None), launcher.may_grow()) == ("local", False)
    (tmp_path / launcher.BOOTSTRAP_FILE).write_text('{"provider": {}, "max_workers": 2}')
    assert (launcher.choose_address(None), launcher.may_grow()) == ("auto", True)
    assert launcher.choose_address("local") == "local"


@pytest.mark.slow
def test_ray_job_submit_keeps_its_results(tmp_path):
    shutil.copy(ROOT / "run_suite.py", tmp_path)
    Zoo(tmp_path / "zoo").add("mine")
    with LoopbackCluster(dashboard=True) as cluster:
        cluster.add_node(cpus=2)
        address = f"http://127.0.0.1:{cluster.dashboard_port}"
        job = [sys.executable, "run_suite.py", "--zoo", "zoo", *QUICK, "--output", "perf.csv"]
        done = subprocess.run(
            [RAY, "job", "submit", "--working-dir", tmp_path, "--", *job],
            env=os.environ | cluster.environment | {"RAY_ADDRESS": address},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert [row["status"] for row in query(cluster.home / "results")] == ["ok"]
        assert (cluster.home / "perf.csv").exists()
        assert f":{cluster.home}/results/ results/" in done.stdout
