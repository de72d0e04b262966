"""The shipped cluster files and workflow."""

import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests.support.commands import ROOT, cli
from tests.support.files import night
from tests.support.tools import tool


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/cluster-aws.yaml"])
def test_cluster_files_fit_rays_schema(name):
    schema = distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text()
    config = yaml.safe_load((ROOT / name).read_text())
    jsonschema.validate(config, json.loads(schema))
    assert config["auth_mode"] == "token"
    # The schema does not ask for these.
    assert config["provider"]["type"] != "local" or {"head_ip", "worker_ips"} <= {
        *config["provider"]
    }


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/cluster-aws.yaml"])
def test_ray_up_reads_no_virtual_environment(name):
    mounts = yaml.safe_load((ROOT / name).read_text())["file_mounts"]
    assert [m for m in mounts.values() if (ROOT / ".venv").is_relative_to(ROOT / m)] == []
    assert mounts == yaml.safe_load((ROOT / "cluster.yaml").read_text())["file_mounts"]


def test_the_kuberay_job_has_valid_pods_and_flags():
    job = yaml.safe_load((ROOT / "examples/kuberay-job.yaml").read_text())["spec"]
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    for group in groups:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}} | group["template"]
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    assert job["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert (
        f'"ray>={job["rayClusterSpec"]["rayVersion"][:4]}' in (ROOT / "pyproject.toml").read_text()
    )
    assert cli("plan", *shlex.split(job["entrypoint"])[2:]).exit_code == 0


@pytest.mark.parametrize("name", ["github-workflow.yml", "github-sharded.yml"])
def test_the_workflows_pass_actionlint(name):
    workflow = ROOT / "examples" / name
    done = subprocess.run([tool("actionlint"), workflow], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_aws_cluster_has_its_own_firewall_and_leaves_no_disk():
    config = yaml.safe_load((ROOT / "examples/cluster-aws.yaml").read_text())
    assert config["provider"]["cache_stopped_nodes"] is False
    for node in (one["node_config"] for one in config["available_node_types"].values()):
        assert node["SecurityGroupIds"]
        assert all(disk["Ebs"]["DeleteOnTermination"] for disk in node["BlockDeviceMappings"])


@pytest.mark.parametrize(("latency_ms", "exit_code"), [(5, 0), (20, 1)])
def test_the_sharded_workflow_fails_only_a_slower_change_and_runs_no_fork(latency_ms, exit_code):
    jobs = yaml.safe_load((ROOT / "examples/github-sharded.yml").read_text())["jobs"]
    assert [name for name in jobs if "self-hosted" in jobs[name]["runs-on"]] == ["shard", "gate"]
    assert "head.repo.full_name == github.repository" in jobs["shard"]["if"]
    assert "needs.shard.result != 'skipped'" in jobs["gate"]["if"]
    night("baseline", {"a": 10})
    night("results", {"a": latency_ms, "added": 1})
    (step,) = (one for one in jobs["gate"]["steps"] if one.get("name") == "Gate")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}
    assert subprocess.run(["bash", "-e", "-c", step["run"]], env=variables).returncode == exit_code
