"""`--executor local`, and what stands in Ray's way."""

import os
import subprocess
from contextlib import ExitStack, closing

import psutil
import pytest

from benchfleet.scheduler.driver.node_search import NodeSearch
from benchfleet.scheduler.driver.pool import WorkerPool
from benchfleet.scheduler.executors import gpus
from benchfleet.scheduler.executors.local import LocalExecutor
from benchfleet.scheduler.executors.placement import Demand
from benchfleet.scheduler.worker.messages import WorkerConfig
from benchfleet.schemas.setting import Setting
from tests.scheduler.driver.test_run import REPORT_PLACE, places
from tests.support.commands import QUICK, RUN_SUITE, cli, query, run

# `make offline-wheels` leaves these out.
WITHOUT_LARGE_PACKAGES = """
import sys
sys.modules.update(dict.fromkeys(["ray", "duckdb", "numpy", "pandas", "ruamel", "scipy"]))
"""


def with_startup_code(tmp_path, code):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(tmp_path / "site")}


def test_without_ray_the_default_names_the_way_out_and_that_gives_pinned_workers(
    local, zoo, tmp_path
):
    for name in "ab":
        zoo.add(name, init=REPORT_PLACE)
    no_ray = with_startup_code(tmp_path, WITHOUT_LARGE_PACKAGES)
    flags = ["--zoo", zoo, *QUICK, "--workers", 2, "--no-steal"]
    refused = run(*flags, cwd=tmp_path, environment=no_ray)
    assert (refused.returncode, "give --executor local" in refused.stderr) == (2, True)

    assert local.run(*flags, cwd=tmp_path, environment=no_ray).returncode == 0
    rows, seen = query("results"), places("results")
    assert [seen[row["model"]]["cores"] for row in rows] == [row["cores"] for row in rows]
    assert set(rows[0]["cores"]).isdisjoint(rows[1]["cores"])
    assert not list(local.tmp.iterdir())


@pytest.mark.slow
def test_a_ray_that_cannot_start_is_no_failed_case(tmp_path):
    broken = {"RAY_object_spilling_config": "not JSON"}
    done = run(*QUICK, cwd=tmp_path, environment=broken)
    assert (done.returncode, "error: Ray cannot start" in done.stderr) == (2, True), done.stderr


def test_an_address_is_refused():
    done = cli("run", "--executor", "local", "--address", "auto")
    assert (done.exit_code, "uses no Ray" in done.stderr) == (2, True)


@pytest.mark.slow
def test_each_worker_sees_one_of_the_cards_that_torch_finds(tmp_path, monkeypatch):
    """The driver's files and torch's answer are faked, for the cards that are absent."""
    # An AMD processor's own graphics do not make this torch AMD's.
    for name in ("kfd", "nvidiactl", "nvidia0", "nvidia1", "nvidia2"):
        (tmp_path / name).touch()
    monkeypatch.setattr(gpus, "DEVICES", tmp_path)
    two_cards = """
import os, sys, types
if sys.argv[0].endswith("launch.py") or "launch.py" in " ".join(sys.orig_argv[:3]):
    if os.environ["CUDA_VISIBLE_DEVICES"] == "2,0":
        import torch
        torch.cuda.is_available, torch.cuda.device_count = (lambda: True), (lambda: 2)
        torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(name="Fake", uuid="1")
        torch.cuda.get_device_capability = lambda _: (8, 0)
        torch.cuda.is_bf16_supported = lambda **_: True
"""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    monkeypatch.setenv(*with_startup_code(tmp_path, two_cards).popitem())
    with ExitStack() as held, closing(LocalExecutor(gpus.GpuRequest(), None, held)) as executor:
        pool = WorkerPool(executor, Demand(), 0, print, lambda: False)
        found = NodeSearch(executor, 0, print, lambda: False).find(Demand(), None)
        pool.start(found, WorkerConfig([Setting(backend="eager")]), useful=2)
        workers = [psutil.Process(child.process.pid) for child in executor.handles.values()]
        assert [one.environ()["CUDA_VISIBLE_DEVICES"] for one in workers] == ["2", "0"]
    assert executor._gpus.hidden == 1


@pytest.mark.slow
@pytest.mark.parametrize("closed", ["stdout", "stderr"])
def test_a_reader_that_leaves_early_does_not_change_the_exit_code(zoo, closed):
    zoo.add("a")
    reading, writing = os.pipe()
    os.close(reading)
    lines = [[*RUN_SUITE, "--zoo", zoo, *QUICK, "--executor", "local"]]
    lines += [[RUN_SUITE[0], "-m", "benchfleet", "gate", "--actual=results", "--expected=results"]]
    for line in lines:
        assert subprocess.run(line, **{closed: writing}).returncode == 0
    os.close(writing)
