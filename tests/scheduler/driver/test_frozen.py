"""A run whose every process is stopped for a while, as in a paused container."""

import time

import psutil
import pytest

from tests.support.commands import QUICK, finish, query, start_run, wait_until


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--training", "--ddp"]], ids=["one device", "ranks"])
def test_frozen_time_does_not_count_against_the_timeout(zoo, tmp_path, flags):
    began, go = tmp_path / "began", tmp_path / "go"
    wait = f"open('{began}', 'w').close()\nwhile not os.path.exists('{go}'): time.sleep(0.05)"
    zoo.add("a", top=wait)
    mark = {"FROZEN_TEST": str(tmp_path)}
    flags = ["--zoo", zoo, *QUICK, "--executor=local", "--timeout=10", *flags]
    driver = start_run(*flags, cwd=tmp_path, environment=mark)
    wait_until(began.exists)
    every = psutil.process_iter(["environ"])
    ours = [one for one in every if mark.items() <= (one.info["environ"] or {}).items()]
    try:
        for process in ours:
            process.suspend()
        time.sleep(11)
    finally:
        for process in ours:
            process.resume()
    go.touch()
    assert finish(driver).returncode == 0
    (row,) = query("results")
    assert (row["status"], row["attempt"]) == ("ok", 1)
    assert row["wall_s"] < 10
    assert any("frozen" in doubt for doubt in row["suspect"])
