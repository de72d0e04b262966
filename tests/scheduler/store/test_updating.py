"""Commands that change one file or baseline at the same moment."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchfleet.scheduler.store import updating
from benchfleet.scheduler.store.folder import Folder
from tests.support.commands import cli
from tests.support.files import gate, night

# It dawdles between reading the baseline and writing it, so that the updates are sure to overlap.
SLOW_UPDATE = """
import time
from benchfleet.scheduler.analysis import explain
from benchfleet.scheduler.cli.main import main
explain.add_causes = lambda _: time.sleep(1)
main()
"""


@pytest.mark.parametrize("baseline", ["baseline.csv", "baseline", "s3"])
@pytest.mark.slow
def test_two_updates_at_once_both_count(baseline, request):
    if baseline == "s3":
        baseline = f"{request.getfixturevalue('bucket')}/two-updates"
    night("old", {"a": 10, "b": 10}, speedup=1.0)
    assert cli("gate", "--actual", "old", "--expected", baseline, "--update").exit_code == 0
    command = [sys.executable, "-c", SLOW_UPDATE, "gate", "--expected", baseline, "--update"]
    updates = []
    for model in "ab":
        night(model, {model: 20}, speedup=1.0)
        updates.append(subprocess.Popen([*command, "--allow=missing", "--actual", model]))
    assert [update.wait(60) for update in updates] == [0, 0]

    night("new", {"a": 20, "b": 20}, speedup=1.0)
    assert {name: case["expected"] for name, case in gate("new", baseline).cases.items()} == {
        "a": 20,
        "b": 20,
    }
    assert not list(Path().glob(".*lock"))


def test_no_change_to_a_file_is_lost_among_many():
    (file := Path("count")).write_text("0")

    def add_one(_):
        with updating.updating_file(file):
            count = int(file.read_text())
            time.sleep(0.001)
            file.write_text(str(count + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(100)))
    assert file.read_text() == "100"


def test_the_claim_of_an_update_that_died_lapses(bucket, monkeypatch):
    monkeypatch.setattr(updating, "_ABANDONED_AFTER_S", 0.05)
    folder = Folder.at(f"{bucket}/abandoned")
    folder.write("_claims/dead", b"claimed")
    with updating.updating_folder(folder):
        assert "dead" not in (folder / "_claims").files()
    assert (folder / "_claims").files() == []
