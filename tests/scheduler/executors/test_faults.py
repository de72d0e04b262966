"""Faults of a worker, a model, the driver and the disk, under each executor."""

import os
import re
import signal
import time
from functools import partial
from pathlib import Path

import pyarrow.dataset
import pytest

from benchfleet.scheduler.worker.process.scratch import Scratch
from tests.support.clusters import processes_using
from tests.support.commands import QUICK, cli, finish, query, start_run, wait_until
from tests.support.tools import in_namespaces


@pytest.fixture
def stalling(zoo, tmp_path):
    """Three models, of which the second hangs until the file `go` exists."""
    zoo.add("a")
    zoo.add(
        "b",
        init=f"""
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        open("{tmp_path}/stalled", "w").close()
        while not os.path.exists("{tmp_path}/go"): time.sleep(0.05)
        """,
    )
    zoo.add("c")
    return ["--zoo", zoo, *QUICK]


def statuses(results):
    return [(row["model"], row["status"], row["attempt"]) for row in query(results)]


def is_clean(folder):
    return not processes_using(folder) and not list(folder.glob("b*"))


def test_a_killed_worker_is_replaced_and_its_case_retried_a_bounded_number_of_times(
    executor, zoo, tmp_path
):
    marker = tmp_path / "importing"
    # The pause lets its words reach the driver.
    hang = f"print('last words'); time.sleep(1); open('{marker}', 'w'); time.sleep(600)"
    zoo.add("jinxed", top=hang)
    zoo.add("next")
    driver = executor.start_run("--zoo", zoo, *QUICK, cwd=tmp_path)
    for _ in range(3):
        wait_until(marker.exists)
        marker.unlink()
        (worker,) = executor.workers(driver)
        worker.kill()
    assert finish(driver).returncode == 1
    assert statuses(tmp_path / "results") == [("jinxed", "crashed", 3), ("next", "ok", 1)]
    reason = query(tmp_path / "results")[0]["reason"]
    cause = "(its actor died|it was killed by SIGKILL .Killed.)"
    assert re.fullmatch(f"worker w0 was lost: {cause} .during import.\nlast words", reason)
    assert pyarrow.dataset.dataset(tmp_path / "results").count_rows() == 2
    assert is_clean(executor.tmp)


def test_a_killed_warm_parent_costs_no_row(executor, zoo, tmp_path):
    once = f"not os.path.exists('{tmp_path}/once') and open('{tmp_path}/once', 'w')"
    zoo.add("a", init=f"if {once}: os.kill(os.getppid(), signal.SIGKILL); time.sleep(600)")
    zoo.add("b")
    assert executor.run("--zoo", zoo, *QUICK, cwd=tmp_path).returncode == 0
    assert statuses(tmp_path / "results") == [("a", "ok", 2), ("b", "ok", 1)]
    assert is_clean(executor.tmp)


def test_sigterm_keeps_finished_rows_and_resume_runs_just_the_rest(executor, stalling, tmp_path):
    results = tmp_path / "results"
    driver = executor.start_run(*stalling, cwd=tmp_path)
    wait_until((tmp_path / "stalled").exists)
    driver.terminate()
    assert finish(driver).returncode == 130
    wait_until(lambda: is_clean(executor.tmp))
    assert statuses(results) == [("a", "ok", 1), ("b", "not_run", 1), ("c", "not_run", 1)]

    changed = executor.run(*stalling, "--training", "--resume", cwd=tmp_path)
    assert (changed.returncode, "the settings differ" in changed.stderr) == (2, True)

    (tmp_path / "go").touch()
    assert executor.run(*stalling, "--resume", cwd=tmp_path).returncode == 0
    assert statuses(results) == [("a", "ok", 1), ("b", "ok", 2), ("c", "ok", 2)]
    assert pyarrow.dataset.dataset(results).count_rows() == 3
    assert len(query(results, "select * from attempts")) == 5
    assert "nothing left to resume" in executor.run(*stalling, "--resume", cwd=tmp_path).stderr


def test_running_again_under_one_id_and_stopping_leaves_the_finished_rows(
    executor, stalling, tmp_path
):
    (tmp_path / "go").touch()
    assert executor.run(*stalling, "--run-id", "twice", cwd=tmp_path).returncode == 0
    for name in ("go", "stalled"):
        (tmp_path / name).unlink()
    driver = executor.start_run(*stalling, "--run-id", "twice", cwd=tmp_path)
    wait_until((tmp_path / "stalled").exists)
    os.killpg(driver.pid, signal.SIGINT)
    assert finish(driver).returncode == 130
    assert statuses(tmp_path / "results") == [("a", "ok", 2), ("b", "ok", 1), ("c", "ok", 1)]


@pytest.fixture(params=["ray", "local"])
def alone(request):
    """Starts a run on this machine, with an embedded Ray or none, and a TMPDIR of its own."""
    # Short, so that Ray's own folder goes in it too.
    scratch = Scratch("t", "/tmp")

    def start(*flags):
        variables = {"TMPDIR": str(scratch.path)}
        return start_run(*flags, "--executor", request.param, cwd=".", environment=variables)

    yield start
    wait_until(lambda: is_clean(scratch.path))
    scratch.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "code", "rows"),
    [(os.killpg, signal.SIGINT, 130, 3), (os.kill, signal.SIGKILL, -9, 1)],
    ids=["ctrl-c", "kill -9"],
)
def test_a_stopped_driver_leaves_nothing_and_the_run_shows_as_incomplete(
    alone, stalling, tmp_path, send, number, code, rows
):
    driver = alone(*stalling)
    wait_until((tmp_path / "stalled").exists)
    send(driver.pid, number)
    assert finish(driver).returncode == code

    assert len(query(tmp_path / "results")) == rows
    summary = cli("summary", tmp_path / "results")
    assert summary.exit_code == 3
    assert "incomplete: 2 of 3 cases did not run" in summary.stderr
    assert "b-inference-performance" in summary.stderr


def heeds_signals(process):
    """Python takes some milliseconds to start, in which no program of its can."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    masks = (int(mask, 16) for mask in re.findall(r"Sig(?:Blk|Cgt):\s(\w+)", status))
    return any(mask >> signal.SIGTERM - 1 & 1 for mask in masks)


@pytest.mark.slow
def test_a_signal_to_the_whole_group_at_any_moment_of_start_up_leaves_a_run_to_resume(
    alone, stalling
):
    moments_s = [0, 0.4, 1, 2, 3.5, 6]
    for moment_s, number in zip(
        moments_s, [signal.SIGTERM, signal.SIGHUP, signal.SIGINT] * 2, strict=True
    ):
        driver = alone(*stalling, "--results", f"at-{moment_s}")
        wait_until(partial(heeds_signals, driver))
        time.sleep(moment_s)
        os.killpg(driver.pid, number)
        done = finish(driver, timeout_s=60)
        assert (done.returncode, "interrupted: --resume" in done.stderr) == (130, True), done.stderr
        assert [status for _, status, _ in statuses(f"at-{moment_s}")][1:] == ["not_run"] * 2
    Path("go").touch()
    assert finish(alone(*stalling, "--results", "at-0", "--resume")).returncode == 0
    assert statuses("at-0") == [(name, "ok", 2) for name in "abc"]


def test_a_frozen_worker_is_lost_and_its_case_runs_again(executor, stalling, tmp_path):
    driver = executor.start_run(*stalling, "--timeout", 6, cwd=tmp_path)
    wait_until((tmp_path / "stalled").exists)
    (worker,) = executor.workers(driver)
    worker.suspend()
    (tmp_path / "go").touch()
    done = finish(driver)
    assert (done.returncode, "it gave no sign of life" in done.stderr) == (0, True), done.stderr
    assert statuses("results") == [("a", "ok", 1), ("b", "ok", 2), ("c", "ok", 1)]
    assert not worker.is_running()


def test_nothing_that_a_model_says_or_does_reaches_beyond_its_own_case(executor, zoo, tmp_path):
    zoo.add("a_mumbles", "raise ValueError(b'caf\\xe9'.decode(errors='surrogateescape'))")
    zoo.add("b_closes", init="os.closerange(0, 1024); time.sleep(600)")
    zoo.add("c_job", bottom="def build_job(): return print, [1]", metadata="workload: job")
    for name in "def":
        zoo.add(f"{name}_forks", init="os.fork()")
    zoo.add("g_healthy")
    done = executor.run("--zoo", zoo, *QUICK, "--timeout", 60, cwd=tmp_path)
    rows = query("results")
    assert [row["status"] for row in rows] == ["failed", "crashed", "failed", *["ok"] * 4]
    assert (done.returncode, {row["attempt"] for row in rows}) == (1, {1})
    assert rows[0]["reason"].startswith("ValueError: caf?")
    assert rows[1]["reason"].startswith("the case process closed its connection")


def test_rows_that_come_after_the_folder_was_moved_go_to_one_that_opens(
    executor, stalling, tmp_path
):
    driver = executor.start_run(*stalling, cwd=tmp_path)
    wait_until((tmp_path / "stalled").exists)
    (tmp_path / "results").rename("moved")
    assert any("was moved or removed" in line for line in driver.stderr)
    (tmp_path / "go").touch()
    assert finish(driver).returncode == 3
    assert cli("merge", "moved", "results", "--results", "whole").exit_code == 0
    assert statuses("whole") == [(name, "ok", 1) for name in "abc"]


def test_a_full_disk_ends_the_run_and_the_store_still_opens(executor, zoo, tmp_path):
    zoo.add("a")
    zoo.add("b", init="print('x' * 200_000)")
    zoo.add("c")
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=128k none disk && "$@"; code=$?; cp -r disk kept; exit $code'
    prefix = [*in_namespaces("--mount"), "sh", "-c", script, "-"]
    done = executor.run("--zoo", zoo, *QUICK, "--results", "disk", cwd=tmp_path, prefix=prefix)
    assert done.returncode == 3
    assert "No space left on device" in done.stderr
    # There was room for the second row, though not for its log.
    assert statuses(tmp_path / "kept") == [("a", "ok", 1), ("b", "ok", 1)]
    assert cli("summary", tmp_path / "kept").exit_code == 3
    assert not list((tmp_path / "kept").rglob("*.partial"))
    assert is_clean(executor.tmp)
