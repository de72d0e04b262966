import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from benchfleet.scheduler.store.folder import Folder
from benchfleet.scheduler.store.heartbeat import Heartbeat, write_heartbeat
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.run import Invocation, new_stamp
from tests.support.commands import ROOT, cli, query
from tests.support.stores import make_plan, make_row

EVERY_RUN = ["--drop", "runs", "--keep-last", "0", "--yes"]


def ago(**how_long):
    return datetime.now(UTC) - timedelta(**how_long)


def night(days_ago, location="results"):
    """A run with a file of every kind."""
    run, plan = RunFolder(Results(location).folder / f"day-{days_ago}"), make_plan(["a"])
    run.begin(plan, Invocation(partition_ids=(0,), started_at=ago(days=days_ago)))
    run.evidence.add({"0123456789abcdef": b"evidence"})
    run.add(make_row(run, plan.cases[0], status="failed", reason="once"), "first", final=False)
    row = make_row(run, plan.cases[0], attempt=2)
    run.add(row, "second", b"trace", debug={"compile/graph.py": b"code"})
    return run


def files(folder="results"):
    return {str(file): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def prune(*flags, location="results"):
    done = cli("prune", location, *flags, "--format", "json")
    assert done.exit_code == 0, done.output
    return {record["run_id"]: record for record in json.loads(done.stdout)}


def run_ids(location="results"):
    return [run.run_id for run in Results(location).runs()]


def test_it_shows_just_what_it_then_drops():
    for days in (40, 20, 10, 1):
        night(days)
    before, flags = files(), ["--drop", "runs", "--older-than", "15"]
    assert [one["drop_files"] for one in prune().values()] == [0] * 4
    shown = prune(*flags)
    assert files() == before
    assert [one["kept"] for one in shown.values()][2:] == ["not older than 15 days", "the latest"]

    prune(*flags, "--yes")
    gone = [before[name] for name in before.keys() - files().keys()]
    assert len(gone) == sum(one["drop_files"] for one in shown.values())
    assert sum(map(len, gone)) == sum(one["drop_bytes"] for one in shown.values())
    assert sorted(path.name for path in Path("results").glob("day-*")) == ["day-1", "day-10"]


@pytest.mark.parametrize(
    ("kind", "folders"), [("logs", {"_logs"}), ("traces", {"_traces", "_debug"})]
)
def test_logs_or_traces_go_and_the_rows_stay(kind, folders):
    for days in (3, 2, 1):
        night(days)
    rows, before = query("results", "from attempts order by run_id, attempt"), files()
    prune("--drop", kind, "--keep-last", "2", "--yes")
    assert {Path(name).parts[1:3] for name in before.keys() - files().keys()} == {
        ("day-3", folder) for folder in folders
    }
    assert not any(Path("results/day-3", folder).exists() for folder in folders)
    assert query("results", "from attempts order by run_id, attempt") == rows
    log = cli("logs", "results", "a", "--run-id", "day-3")
    assert (log.exit_code, "pruned" in log.stderr) == ((3, True) if kind == "logs" else (0, False))


def test_files_of_the_users_own_stay():
    (row,) = night(5).rows()
    run = Path("results/day-5")
    Path("elsewhere.txt").write_text("mine")
    (run / row.trace_path).unlink()
    (run / row.trace_path).symlink_to(Path("elsewhere.txt").absolute())
    mine = ["notes.txt", "_logs/a-1-0123abcd.log", "_evidence/mine.gz", f"{row.debug_path}/my.py"]
    for name in mine:
        (run / name).write_text("mine")
    shutil.copy(next(run.glob("*.parquet")), run / "copy.parquet")
    prune(*EVERY_RUN)
    left = {str(Path(name).relative_to(run)) for name in files(run)}
    assert (left, run_ids()) == ({*mine, row.trace_path, "copy.parquet"}, [])


def test_a_row_cannot_name_a_file_outside_its_run():
    run = night(5)
    Path("results/mine.log").write_text("mine")
    paths = {"log_path": "_logs/../../mine.log", "trace_path": "../mine.log"}
    run.add(make_row(run, run.plan.cases[0], attempt=3, **paths))
    prune(*EVERY_RUN)
    assert (Path("results/mine.log").read_text(), run_ids()) == ("mine", [])


def test_baselines_copies_and_linked_runs_stay_and_take_no_place():
    for days in (4, 3, 2):
        night(days)
    (accepted,) = (ROOT / "tests/released/format_1/baseline").iterdir()
    shutil.copytree(accepted, Path("results", accepted.name))
    shutil.copytree("results/day-2", "results/saved")
    Path("results/golden").symlink_to("day-4")
    kept = {name: one["kept"] for name, one in prune("--drop=runs", "--keep-last=1").items()}
    assert kept == {
        accepted.name: "an accepted baseline",
        "day-4": "a link points to it",
        "day-3": None,
        "day-2": "the latest",
        "saved": "copied or renamed by hand",
    }
    prune(*EVERY_RUN)
    left = sorted(plan.parent.name for plan in Path("results").glob("*/_*.json"))
    assert left == [accepted.name, "day-4", "golden", "saved"]


def test_a_run_stays_unless_its_driver_is_surely_gone():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    drivers = {
        9: {},
        8: {"pid": ended.pid},
        7: {"pid_space": "another machine", "at": ago(hours=2)},
        6: {"pid_space": "another machine", "at": ago(days=2)},
    }
    for days, driver in drivers.items():
        run = night(days)
        heartbeat = Heartbeat(partition_ids=(0,), **driver)
        write_heartbeat(run.folder, new_stamp(), heartbeat)
    prune(*EVERY_RUN)
    assert sorted(path.name for path in Path("results").glob("day-*")) == ["day-7", "day-9"]


@pytest.mark.parametrize(
    "flags", [["--yes"], ["--drop=runs", "--yes"], ["--older-than=1", "--yes"]]
)
def test_it_must_be_told_what_and_from_which_runs(flags):
    night(5), night(4)
    before, done = files(), cli("prune", "results", *flags)
    assert (done.exit_code, "--keep-last" in done.stderr, files()) == (2, True, before)


def test_the_first_releases_runs():
    shutil.copytree(ROOT / "tests/released/format_1/results", "results")
    prune(*EVERY_RUN)
    assert [path.name for path in Path("results").iterdir()] == ["_lock"]


def test_in_s3(bucket):
    location = f"{bucket}/pruned"
    night(3, location), night(2, location).folder.write("notes.txt", b"mine"), night(1, location)
    assert prune("--drop=runs", "--keep-last=1", "--yes", location=location)["day-3"]["drop_bytes"]
    assert Folder.at(location).folders() == ["day-1", "day-2"]
    assert Folder.at(f"{location}/day-2").files(recursive=True) == ["notes.txt"]
    assert len(query(location)) == 1


def test_a_run_that_has_lost_its_invocations_is_as_old_as_its_rows():
    for days in (3, 0):
        night(days)
    shutil.rmtree("results/day-0/_invocations")
    prune("--drop", "runs", "--older-than", "36500", "--keep-last", "0", "--yes")
    assert run_ids() == ["day-3", "day-0"]


def test_what_has_no_known_age_is_never_old():
    night(1)
    Path("results/undated").mkdir()
    shutil.copy("results/day-1/_plan.json", "results/undated")
    shown = prune("--drop", "runs", "--older-than", "0.5", "--yes")
    assert shown["undated"]["kept"] == "its age is not known"
    assert Path("results/undated/_plan.json").exists()


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("baseline", "results/day-9"),
        ("ci/baselines/main", "results/day-9"),
        ("results/.good", "results/day-9"),
        ("results/tags/v1", "results/day-9"),
        ("plan.json", "results/day-9/_plan.json"),
    ],
)
def test_a_run_that_a_link_leads_to_stays(link, target):
    for days in (9, 8):
        night(days)
    Path(link).parent.mkdir(parents=True, exist_ok=True)
    Path(link).symlink_to(Path(target).absolute())
    assert prune(*EVERY_RUN)["day-9"]["kept"] == "a link points to it"
    assert run_ids() == ["day-9"]
