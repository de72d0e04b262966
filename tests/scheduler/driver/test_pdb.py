import json
import os
import pty
import select
import subprocess
import time

import pytest

from tests.support.commands import QUICK, RUN_SUITE, STARTED, planned_cases, query, wait_until

FAILS = "answer = 6 * 7\nraise ValueError('bad')"


@pytest.mark.slow
def test_piped_commands_reach_each_stop_in_turn(zoo, tmp_path):
    zoo.add("a", FAILS), zoo.add("b", FAILS), zoo.add("c")
    flags = ["--zoo", str(zoo), *QUICK]
    done = subprocess.run(
        [*RUN_SUITE, *flags, "--executor=local", "--pdb", "--format=json"],
        input="p answer + 1\ncontinue\np answer + 2\n",
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ("(Pdb) 43" in done.stderr, "(Pdb) 44" in done.stderr) == (True, True), done.stderr
    assert done.returncode == 1
    assert json.loads(done.stdout)
    rows = query("results")
    assert [row["status"] for row in rows] == ["failed", "failed", "ok"]
    assert (rows[0]["phase"], "(Pdb)" in rows[0]["reason"]) == ("first call", False)
    (stored,) = tmp_path.glob("results/*/_plan.json")
    assert planned_cases(tmp_path, *flags)[1]["fingerprint"] in stored.read_text()


@pytest.mark.slow
def test_on_a_terminal_neither_the_timeout_nor_ctrl_c_ends_the_stop(zoo):
    zoo.add("a", FAILS)
    ours, theirs = pty.openpty()
    command = [*RUN_SUITE, "--zoo", zoo, "--only=a", *QUICK, "--timeout=3", "--pdb"]
    # Under its own Ray, with the terminal as its controlling one.
    driver = subprocess.Popen(command, preexec_fn=lambda: os.login_tty(theirs))
    STARTED.append(driver)
    shown = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return text in shown

    wait_until(lambda: shows(b"(Pdb)"), 300)
    os.write(ours, b"\x03")
    wait_until(lambda: shows(b"KeyboardInterrupt"))
    time.sleep(3.5)
    os.write(ours, b"p answer * 1000\nquit\n")
    wait_until(lambda: shows(b"Parquet results"))
    assert (driver.wait(), shows(b"42000")) == (1, True)
    (row,) = query("results")
    assert (row["status"], row["wall_s"] < 3) == ("failed", True)
    os.close(ours), os.close(theirs)


def test_a_clusters_workers_are_refused(zoo, cluster, tmp_path):
    zoo.add("a", FAILS)
    done = cluster.run("--zoo", zoo, *QUICK, "--pdb", cwd=tmp_path)
    assert (done.returncode, "--executor local" in done.stderr) == (2, True)
