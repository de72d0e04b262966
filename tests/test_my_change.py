"""The two questions that people come with, asked as they ask them."""

import json
import subprocess
import sys

import pytest

from benchfleet.scheduler.builds import packages
from benchfleet.scheduler.builds.environments import Installed
from tests.scheduler.scenarios.test_compare import QUICK
from tests.support.commands import cli, query
from tests.support.repositories import Repository
from tests.support.wheels import wheel
from tests.support.zoos import steps_of

LENIENT = [*QUICK, "--tolerance=0.9"]
LIBRARY = """
import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * {scale}
"""
SCRIPT = """
    import sys, torch
    from mine import Net
    model = Net(8, int(open(sys.argv[1]).read()))
    model.load_state_dict(torch.load("weights.pt"))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    while True:
        model(torch.randn(3, 8)).square().mean().backward()
        optimizer.step()
"""


def library(step_ms=4, scale=1):
    return {"src/mine/__init__.py": steps_of(step_ms) + LIBRARY.format(scale=scale)}


@pytest.fixture
def project(tmp_path):
    made = Repository(tmp_path / "project")
    made.commit({".gitignore": "*.pt", "train.py": SCRIPT, "width.cfg": "2"} | library(), "Start")
    saving = "import torch; torch.save(torch.nn.Linear(8, 2).state_dict(), 'weights.pt')"
    subprocess.run([sys.executable, "-c", saving], cwd=made.path, check=True)
    made.options = {"cwd": made.path, "environment": {"PYTHONPATH": str(made.path / "src")}}
    return made


def causes(results):
    return json.loads(cli("explain", results, "--format=json").stdout)


def test_an_uncommitted_slowdown_is_found_on_a_cluster_and_shown_as_a_diff(
    cluster, project, tmp_path
):
    project.write(library(step_ms=20, scale=2))
    before, results = project.state(), tmp_path / "results"
    flags = ["--against=main", "--only=script:train.py width.cfg", "--training", *LENIENT]
    done = cluster.run(*flags, "--results", results, command="compare", **project.options)
    assert done.returncode == 1, done.stderr
    assert ") -> working tree" in done.stdout
    assert "regressed" in done.stdout
    assert "answer_error" in done.stdout
    assert project.state() == before
    (edit,) = (one for one in causes(results) if one["cause"] == "model")
    assert "\n-        return super().forward(x) * 1" in edit["detail"]


def test_a_branchs_slowdown_is_reduced_on_a_cluster(cluster, project, tmp_path):
    sleeping = "import time" + LIBRARY.replace("return", "time.sleep({seconds}); return")
    project.commit({"src/mine/__init__.py": sleeping.format(scale=1, seconds=0.001)})
    project.write({"src/mine/__init__.py": sleeping.format(scale=1, seconds=0.01)})
    results, script = tmp_path / "results", tmp_path / "slow.py"
    flags = ["--against=main", "--only=script:train.py width.cfg", "--training", *LENIENT]
    flags += ["--explain", "--results", results]
    done = cluster.run(*flags, command="compare", **project.options)
    assert done.returncode == 1, done.stderr
    before, name = project.state(), query(results)[0]["model"]
    flags = [results, name, "--output", script, "--address", cluster.address]
    done = cluster.run(*flags, command="reduce", **project.options)
    assert done.returncode == 0, done.stderr
    assert "by `compare`" in done.stdout and project.state() == before
    text = script.read_text()
    assert "sleep(0.001)" in text and "sleep(0.01)" in text and "weights.pt" not in text


def test_two_checkouts_each_run_their_own_package(local, project, tmp_path):
    top = "from mine import Net; import torch; open('../../weights.pt')\n"
    model = "def build(): return Net(8, 2)\ndef example_inputs(n): return torch.randn(n, 8)"
    project.commit({"bench/net/model.py": top + model})
    project.git("worktree", "add", "--quiet", "--detach", tmp_path / "main")
    project.write(library(scale=2))
    flags = ["--baseline-zoo=../main/bench", "--candidate-zoo=bench", "--accuracy", *LENIENT]
    done = local.run(*flags, "--format=json", command="compare", **project.options)
    (case,) = json.loads(done.stdout)
    assert (done.returncode, case["verdict"]) == (1, "differs"), done.stderr
    assert case["answer_error"] == pytest.approx(1)


@pytest.mark.parametrize(("scale", "verdict"), [("None", "broken"), (2, "differs")])
def test_bisect_finds_where_a_crash_or_another_answer_began(local, project, scale, verdict):
    bad = project.commit(library(scale=scale))
    project.commit()
    flags = ["--good=HEAD~2", "--only=script:train.py width.cfg", "--accuracy", *LENIENT]
    done = local.run(*flags, "--format=json", command="bisect", **project.options)
    (answer,) = json.loads(done.stdout or "[]")
    assert (answer["first_slow"], answer["verdict"], done.returncode) == (bad, verdict, 0)


def test_an_upgrade_that_changes_answers_is_traced_to_a_package(local, zoo, tmp_path, monkeypatch):
    for minor in range(3):
        wheel(tmp_path / "index", "guilty", f"1.{minor}", f"SCALE = {1 + (minor > 0)}")
        wheel(tmp_path / "index", "harmless", f"1.{minor}")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("BENCHFLEET_CACHE_DIR", str(tmp_path / "cache"))
    old = packages.python_with(
        Installed.of(sys.executable), ["guilty==1.0", "harmless==1.0"], print
    )
    zoo.add("net", "y = y * guilty.SCALE", top=steps_of(4) + "import guilty, harmless")
    flags = ["--python", old, "--candidate-with=harmless==1.2", "--candidate-with=guilty==1.2"]
    done = local.run("--zoo", zoo, *flags, "--explain", *LENIENT, cwd=tmp_path, command="compare")
    assert done.returncode == 1, done.stderr
    assert "guilty 1.0, harmless 1.0 -> guilty 1.2, harmless 1.2" in done.stdout
    first = causes("results")[0]
    assert (first["cause"], first["where"]) == ("environment", "guilty")
    assert "the first bad release is 1.1" in first["detail"]
