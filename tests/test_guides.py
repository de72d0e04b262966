"""Each guide's commands, as they are printed, from an empty folder outside the checkout."""

from pathlib import Path

import pytest

from tests.support.checkouts import Checkout
from tests.support.commands import query
from tests.support.guides import follow
from tests.support.wheels import wheel

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def outcomes(results, columns="model, kind, status"):
    return {tuple(row.values()) for row in query(results, f"select {columns} from results")}


def test_own_model():
    printed = follow("own-model.md")
    timed = {(name, "performance", "ok") for name in ("ranker", "Linear")}
    assert outcomes("results") == {*timed, ("ranker", "accuracy", "ok")}
    assert outcomes("settings", "batch_size, status") == {(8, "ok"), (64, "ok")}
    assert outcomes("script", "batch_size, mode, status") == {(32, "training", "ok")}
    assert "the reference" in printed


def test_branch():
    printed = follow("branch.md")
    assert outcomes("results", "model, verdict") == {("encoder", "regressed")}
    assert "aten.mish" in printed
    assert "torch.nn.Mish()" in printed


def test_upgrade(tmp_path):
    """A small wheel stands in for gigabytes of another torch."""
    other = wheel(tmp_path / "wheels", "tiny_library", "2.0")
    printed = follow("upgrade.md", {"torch==2.16.0": str(other), "--budget 900": "--budget 60"})
    assert outcomes("results", "model, status, answer_error") == {("tagger", "ok", 0)}
    assert "2.0" in printed


def test_nightly():
    printed = follow("nightly.md", {"--budget 300": "--budget 45"})
    assert len(query("results", "select * from results where status = 'ok'")) == 4
    assert "Gate " in printed
    assert "lstm_lm" in Path("report.html").read_text()


def test_cluster(cluster):
    """Its commands for `ray submit` and Slurm are those of tests/hosts."""
    assert "finished" in follow("cluster.md", environment=cluster.environment)
    assert outcomes("results") == {("my_mlp", "performance", "ok")}


def test_torchbench(tmp_path):
    Checkout(tmp_path / "benchmark").add("phlippe_resnet", "DEFAULT_EVAL_BSIZE = 128")
    assert "1 pass" in follow("torchbench.md")
    assert outcomes("results", "harness, batch_size") == {(None, 128), ("dynamo", 128)}


def test_backend():
    follow("backend.md")
    assert outcomes("results", "backend, status") == {("my_backend:prepare", "ok")}


def test_bug_report():
    assert "inductor: 1 (ReLU)" in follow("bug-report.md")
    script = Path("bug.py").read_text()
    assert len(script.splitlines()) <= 100
    assert "relu" in script
    assert "def check_repro" in Path("report.md").read_text()
