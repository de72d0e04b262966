"""The pytest-benchmark front end, run by pytest itself."""

import json
import subprocess
import sys
from importlib.metadata import distribution

import pytest

from tests.support.checkouts import Checkout
from tests.support.commands import ROOT, run
from tests.support.torchscript import HAS_TORCHSCRIPT

FEW_ROUNDS = ["--benchmark-max-time=0.01", "--benchmark-min-rounds=2", "-rsf", "--cpu_only"]


@pytest.mark.slow
def test_models_are_timed_skipped_or_failed_as_they_deserve(zoo, tmp_path, monkeypatch):
    # pytest-benchmark times nothing if it finds itself among parallel tests.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    zoo.add("fine", "assert torch.is_grad_enabled()", metadata="default_eval_bsize: 3")
    zoo.add("excused", metadata="not_implemented: [{device: cpu, reason: too slow}]")
    zoo.add("late_crash", "self.n += 1\nif self.n > 2: os.abort()", init="self.n = 0")
    checkout = Checkout(tmp_path / "benchmark")
    checkout.add("theirs", "def invoke(self):\n    raise ValueError('invoke was called')")
    done = run(
        *(*FEW_ROUNDS, "--zoo", zoo, "--zoo", checkout.models, "--benchmark-autosave"),
        *("--disable_nograd", "--check_opt_vs_noopt_jit"),
        *("-k", "eval and eager or fine and not inductor or worker_noop"),
        cwd=tmp_path,
        command="bench",
    )
    backends = ["eager", "jit"] if HAS_TORCHSCRIPT else ["eager"]
    counts = "5 passed, 1 skipped" if HAS_TORCHSCRIPT else "3 passed, 3 skipped"
    assert f"2 failed, {counts}" in done.stdout, done.stdout
    assert all(words in done.stdout for words in ("too slow", "SIGABRT", "invoke was called"))

    (saved,) = (tmp_path / ".benchmarks").rglob("*.json")
    saved = json.loads(saved.read_text())
    info = {benchmark["name"]: benchmark["extra_info"] for benchmark in saved["benchmarks"]}
    tests = [f"test_{t}[fine-cpu-{b}]" for t in ("eval", "train") for b in backends]
    assert sorted(info) == [*tests, "test_worker_noop"]
    extra = info[f"test_eval[fine-cpu-{backends[-1]}]"]
    assert (extra["batch_size"], extra["precision"], extra["test"]) == (3, "float32", "eval")
    assert extra["machine_state"]["cpu_name"]
    assert saved["machine_info"]["pytorch_version"]


def test_in_a_clone_the_partitions_together_hold_each_test_once():
    def collected(*flags):
        command = [sys.executable, "-m", "pytest", "test_bench.py", "--collect-only", "-q"]
        output = subprocess.check_output(
            [*command, "--cpu_only", "--suite", "smoke", *flags], cwd=ROOT, text=True
        )
        return [line for line in output.splitlines() if "TestBenchNetwork" in line]

    shards = [collected("--total-partitions=2", f"--partition-id={k}") for k in (0, 1)]
    assert all(shards)
    assert len(shards[0] + shards[1]) == len(set(shards[0] + shards[1])) == 6 * 2 * 3


def test_other_peoples_pytest_runs_load_nothing_of_ours():
    assert {point.group for point in distribution("benchfleet").entry_points} == {"console_scripts"}
