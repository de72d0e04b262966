"""Copies, links, wrong clocks and damage: which runs a folder holds, and which is the latest."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import benchfleet
from benchfleet.scheduler.driver.options import RunOptions
from benchfleet.scheduler.driver.record import RunRecord
from benchfleet.scheduler.store.results import Results
from tests.support.commands import cli, query
from tests.support.files import PERFORMANCE, gate, night, write
from tests.support.stores import make_plan, make_row, store_run

WAYS = {
    "copy": lambda run: shutil.copytree(run, f"{run}.bak"),
    "copy that sorts first": lambda run: shutil.copytree(run, run.with_name("a")),
    "link": lambda run: run.with_name("latest").symlink_to(run.name),
    "copy without invocations": lambda run: shutil.copytree(
        run, f"{run}.bak", ignore=shutil.ignore_patterns("_invocations")
    ),
}


def run_ids(location="R"):
    return [run.run_id for run in Results(location).runs()]


def slowed():
    """The folder of the second of two nights, which is far slower than the first."""
    night("R", {"a": 10})
    return Path(night("R", {"a": 190}).folder.path)


@pytest.mark.parametrize("way", WAYS)
def test_a_run_counts_once_and_is_never_its_own_baseline(way):
    WAYS[way](slowed())
    assert run_ids() == ["night-0", "night-1"]
    assert gate("R", "R").verdicts == {"a": "regressed"}
    assert query("R", "select count(*) n from results") == [{"n": 2}]
    assert query("R", "select count(*) n from attempts") == [{"n": 2}]
    assert len(benchfleet.open_results("R")) == 2


def test_a_copy_elsewhere_is_judged_against_the_runs_before_its_original():
    shutil.copytree(slowed(), "artifact/renamed")
    assert gate("artifact", "R").verdicts == {"a": "regressed"}


def test_a_copy_can_still_be_named():
    WAYS["copy"](slowed())
    done = cli("summary", "R", "--run-id", "night-1.bak")
    assert done.exit_code == 0
    assert "night-1.bak is left out, as a copy of night-1" in done.stderr


def test_a_copy_of_an_imported_run_counts_once():
    cli("import", write(Path("inductor_performance.csv"), PERFORMANCE), "--results", "R")
    (imported,) = run_ids()
    shutil.copytree(f"R/{imported}", "R/again")
    assert run_ids() == [imported]


def test_a_copy_from_before_a_run_was_measured_again_is_a_baseline_but_not_the_latest():
    run = night("R", {"a": 10})
    shutil.copytree("R/night-0", "R/night-0.bak")
    shutil.copytree("R/night-0", "saved")
    run.add(make_row(run, run.plan.cases[0], attempt=2, latency_ms=20))
    assert run_ids() == ["night-0"]
    done = gate("R", "saved")
    assert done.verdicts == {"a": "regressed"}
    assert "itself" not in done.stderr


def test_the_two_parts_of_a_run_that_was_moved_both_count():
    run = store_run("R", make_plan(["a", "b"]), run_id="live", rows={"b": None})
    Path("R/live").rename("R/moved")
    run.add(make_row(run, run.plan.cases[1]))
    assert [row["model"] for row in query("R")] == ["a", "b"]


def test_a_new_run_is_the_latest_though_the_clock_went_back():
    night("R", {"a": 10})
    (file,) = Path("R/night-0/_invocations").iterdir()
    ahead = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"started_at": ahead}))
    for name, latency_ms in [("z-second", 10), ("a-third", 190)]:
        record = RunRecord(Results("R"), make_plan(["a"]), RunOptions(run_id=name), print)
        record.open()
        record.run.add(make_row(record.run, record.plan.cases[0], latency_ms=latency_ms))
    assert run_ids() == ["night-0", "z-second", "a-third"]
    assert gate("R", "R").verdicts == {"a": "regressed"}
    assert record.run.started_at() <= datetime.now(UTC)


@pytest.mark.parametrize("lost", [["_plan.json"], ["_plan.json", "_invocations"]])
def test_the_gate_refuses_a_latest_run_that_has_lost_its_plan(lost):
    night("R", {"a": 10})
    latest = slowed()
    for name in lost:
        (latest / name).rename(name)
    assert run_ids()[-1] == latest.name
    done = gate("R", "R")
    assert done.exit_code == 2
    assert f"{latest.name} has lost its _plan.json" in done.stderr
    assert len(query("R")) == 3


def test_a_run_that_has_lost_its_invocations_is_dated_by_its_rows():
    shutil.rmtree(slowed() / "_invocations")
    assert gate("R", "R").verdicts == {"a": "regressed"}


@pytest.mark.parametrize("file", ["rows+*.parquet", "_invocations/*", "_plan.json"])
def test_damage_in_an_old_run_leaves_the_others_usable(file):
    for latency_ms in (10, 11, 12):
        night("R", {"a": latency_ms}, wall_s=1)
    (damaged,) = Path("R/night-0").glob(file)
    damaged.write_bytes(damaged.read_bytes()[:20])

    history = cli("history", "R", "--model", "a", "--format", "json")
    points = [one["value"] for one in json.loads(history.stdout) if one["section"] == "point"]
    assert {11, 12} <= set(points)
    report = cli("report", "R", "--run-id", "night-2")
    prune = cli("prune", "R", "--drop", "logs", "--keep-last", "0", "--yes")
    plan = cli("plan", "--history", "R")
    assert [done.exit_code for done in (history, report, prune, plan)] == [0] * 4
    if "rows" in file:
        assert all("run night-0 is left" in done.stderr for done in (history, report, prune, plan))
        assert gate("R", "R").exit_code == 2


def test_a_flipped_bit_in_a_row_file_is_never_another_figure():
    run = night("R", {"a": 1.2345})
    (file,) = Path(run.folder.path).glob("*.parquet")
    content = bytearray(file.read_bytes())
    content[content.index(bytes.fromhex("8d976e1283c0f33f")) + 6] ^= 0x08
    file.write_bytes(content)
    assert cli("summary", "R").exit_code == 2
