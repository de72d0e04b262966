"""Whole jobs and commands, in real case processes."""

import gzip
import struct

import pytest
import torch

from benchfleet.model_zoo.suites import command_models
from benchfleet.schemas.suite import Suite
from tests.support.commands import planned_cases
from tests.support.nvml import watch_as_a_card

JOB = {"built_in": True, "backend": "eager", "mode": "training", "scale": "tiny"}


def command(worker, folder, text):
    (model,) = command_models(Suite(commands={"job": text}), str(folder / "suite.yaml"))
    return worker.run_model(model, backend="eager", mode="training")


def test_the_release_suite_trains_four_jobs_in_eager(tmp_path):
    cases, plan = planned_cases(tmp_path, "--suite", "release")
    assert [name for name, _ in cases] == ["mnist", "mnist_hogwild", "wlm_lstm", "wlm_transformer"]
    assert all(setting == {"mode": "training", "backend": "eager"} for _, setting in cases)
    assert "epochs" not in plan.get("method", {})


@pytest.mark.parametrize(
    ("name", "chance"), [("mnist", 2.3), ("wlm_lstm", 4.1), ("wlm_transformer", 4.1)]
)
def test_a_job_learns_its_synthetic_data_and_says_so(plain_worker, name, chance):
    row = plain_worker.run(name, method={"epochs": 8}, **JOB)
    assert (row.status, row.dataset, row.epochs, len(row.epoch_s)) == ("ok", "synthetic", 8, 8)
    assert row.final_loss < 0.8 * chance
    assert row.total_s == pytest.approx(row.load_s + sum(row.epoch_s))
    assert row.peak_rss_bytes >= row.peak_pss_bytes > 0
    assert (row.speedup, row.peak_gpu_memory_bytes) == (None, None)


def test_hogwild_has_several_processes_and_all_their_memory_counts(plain_worker):
    one, several = (plain_worker.run(name, **JOB) for name in ("mnist", "mnist_hogwild"))
    assert (several.status, several.epochs) == ("ok", 3), several.reason
    assert several.peak_rss_bytes > 2 * one.peak_rss_bytes
    assert several.peak_pss_bytes < several.peak_rss_bytes


def write_mnist(folder, count, cut=0):
    folder.mkdir(parents=True)
    images = struct.pack(">4I", 0x803, count, 28, 28) + bytes(range(28)) * 28 * count
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images[: len(images) - cut]))
    labels = bytes(torch.arange(count).remainder(10).tolist())
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)


def test_real_files_are_read_and_told_apart(plain_worker, tmp_path):
    write_mnist(tmp_path / "a/MNIST/raw", 20)
    write_mnist(tmp_path / "b", 30)
    (tmp_path / "a/wiki.train.tokens").write_text(" the cat sat on the mat \n" * 20)
    rows = [
        plain_worker.run(name, method={"data_dir": str(tmp_path / folder), "epochs": 1}, **JOB)
        for name, folder in [("mnist", "a"), ("mnist", "b"), ("wlm_lstm", "a")]
    ]
    assert [row.dataset.split()[0] for row in rows] == ["MNIST", "MNIST", "WikiText-2"]
    assert rows[0].dataset != rows[1].dataset


def test_missing_or_damaged_data_never_becomes_synthetic(plain_worker, tmp_path):
    write_mnist(tmp_path / "cut", 20, cut=5)
    method = {"data_dir": str(tmp_path)}
    damaged, absent = (plain_worker.run(n, method=method, **JOB) for n in ("mnist", "wlm_lstm"))
    assert (damaged.status, absent.status) == ("failed", "failed")
    assert "cut short" in damaged.reason
    assert "has no wiki.train.tokens" in absent.reason


def test_a_job_is_not_quietly_run_eager_when_a_backend_was_asked_for(plain_worker):
    row = plain_worker.run("mnist", **JOB | {"backend": "aot_eager"})
    assert row.status == "skipped"
    assert "in eager" in row.reason


def test_a_command_runs_beside_its_suite_and_its_own_memory_is_watched(plain_worker, tmp_path):
    (tmp_path / "hog.py").write_text("import time\nheld = b'x' * 80_000_000\ntime.sleep(1.5)")
    row = command(plain_worker, tmp_path, "python hog.py && echo finished")
    assert (row.status, row.epochs, row.batch_size) == ("ok", None, None)
    assert row.total_s > 1.5
    assert 80e6 < row.peak_rss_bytes < 140e6
    assert "finished" in plain_worker.outcome.log


def test_a_failing_command_gives_its_code_and_last_words(plain_worker, tmp_path):
    row = command(plain_worker, tmp_path, "echo no such table >&2; exit 7")
    assert (row.status, row.total_s) == ("failed", None)
    assert "code 7" in row.reason
    assert "no such table" in row.reason


def test_what_the_card_gains_during_a_job_is_its_gpu_memory(plain_worker, tmp_path, monkeypatch):
    watch_as_a_card(monkeypatch, used_bytes=[100, 900, 400])
    assert command(plain_worker, tmp_path, "sleep 0.3").peak_gpu_memory_bytes == 800


@pytest.mark.parametrize("returned", ["(lambda: 1, torch.ones(3))", "lambda: 1", "('data', 1)"])
def test_a_job_that_returns_something_else_fails_and_is_told_what_to_return(plain_worker, returned):
    code = {"bottom": f"def build_job(): return {returned}", "metadata": "workload: job"}
    row = plain_worker.measure(**code, backend="eager", mode="training")
    assert (row.status, row.dataset) == ("failed", None)
    assert "should return a function and the name of its data" in row.reason


@pytest.mark.parametrize(
    ("switch", "flag"),
    [
        ({"channels_last": True}, "--channels-last"),
        ({"dynamic": "shapes"}, "--dynamic-shapes"),
        ({"eval_mode": True}, "--use-eval-mode"),
        ({"compile_mode": "max-autotune"}, "--inductor-compile-mode"),
        ({"pretrained": True}, "--pretrained"),
    ],
)
def test_a_job_claims_no_switch_that_it_does_not_obey(plain_worker, switch, flag):
    row = plain_worker.run("mnist", **JOB | switch)
    assert (row.status, flag in row.reason) == ("skipped", True)
