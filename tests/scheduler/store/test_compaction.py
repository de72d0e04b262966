import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from benchfleet.scheduler.store import row_files, sql
from benchfleet.scheduler.store.folder import Folder
from benchfleet.scheduler.store.merge import merge
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.row_files import compact
from benchfleet.schemas.errors import UserError
from tests.support.commands import cli, query
from tests.support.stores import make_plan, make_row, store_run

MODELS = ["a", "b", "c"]
KILLED_AT_STEP = """
import os, signal, sys
from benchfleet.scheduler.store.row_files import compact
from benchfleet.scheduler.store.folder import Folder

def counted(original):
    def method(*arguments):
        global steps
        if (steps := steps - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        original(*arguments)
    return method

Folder.write, Folder.delete = counted(Folder.write), counted(Folder.delete)
for steps, location in enumerate(sys.argv[1:]):
    if not (child := os.fork()):
        compact(Folder.at(location))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def retried_run(location):
    """Three cases in five attempts."""
    run = store_run(location, make_plan(MODELS), run_id="r")
    first, second, _ = run.plan.cases
    run.add(make_row(run, first, attempt=2, latency_ms=2.0), log="kept")
    run.add(make_row(run, second, attempt=0, status="crashed", reason="died"), final=False)
    return run


def what_we_see(location):
    run = Results(str(location)).run("r")
    attempts = sorted((row.model, row.attempt) for _, row in run.attempts())
    views = [
        sql.query(Results(str(location)), f"from {view} where run_id = 'r' order by model, attempt")
        for view in ("results", "attempts")
    ]
    return sorted(run.rows(), key=lambda row: row.model), attempts, views


def assert_plain_readers_see(location, models):
    assert sorted(ds.dataset(location).to_table()["model"].to_pylist()) == models
    assert sorted(pd.read_parquet(location).model) == models
    assert sorted(duckdb.sql(f"from '{location}/**/*.parquet'").df().model) == models


def test_compaction_leaves_one_file_and_changes_nothing_that_we_see():
    run = retried_run("results")
    before = what_we_see("results")
    compact(run.folder)
    assert (
        len(row_files.list_names(run.folder)),
        len(row_files.list_names(run.folder, final=False)),
    ) == (1, 1)
    assert what_we_see("results") == before
    assert [run.log(row) for row in before[0]] == ["kept", "", ""]
    assert_plain_readers_see("results", MODELS)


@pytest.mark.slow
def test_kill_9_at_every_step_loses_nothing_and_the_next_run_finishes_the_job():
    locations = [f"killed-{step}" for step in range(8)]
    retried_run("results")
    before = what_we_see("results")
    folders = [f"{shutil.copytree('results', location)}/r" for location in locations]
    done = subprocess.run([sys.executable, "-c", KILLED_AT_STEP, *folders], capture_output=True)
    assert [*map(int, done.stdout.split())] == [-signal.SIGKILL] * 7 + [0]
    for step, location in enumerate(locations):
        assert what_we_see(location) == before
        Results(location).compact(store_run(location, make_plan(["z"])))
        # Before its second step it had shown a plain reader nothing new.
        if step >= 2:
            assert_plain_readers_see(location, [*MODELS, "z"])


@pytest.mark.parametrize(
    "read", [lambda: Results("results").run().rows(), lambda: query("results")]
)
@pytest.mark.parametrize("listings", [2, 3])
def test_a_reader_survives_a_compaction_between_its_steps(monkeypatch, read, listings):
    run = retried_run("results")
    files, calls = Folder.files, []

    def then_compact(folder, recursive=False):
        names = files(folder, recursive)
        if folder == run.folder:
            calls.append(names)
            if len(calls) == listings - 1:
                compact(run.folder)
                # A listing that overlapped it may have seen neither the old nor the new.
                return names if listings == 3 else []
        return names

    monkeypatch.setattr(Folder, "files", then_compact)
    assert len(read()) == 3
    assert len(row_files.list_names(run.folder)) == 1


@pytest.mark.slow
def test_writers_that_compact_at_once_lose_nothing():
    names = [f"m{k:02}" for k in range(24)]
    run = store_run("results", make_plan(names), rows=dict.fromkeys(names))

    def add_and_compact(case):
        run.add(make_row(run, case))
        compact(run.folder)
        assert case.model in {row.model for row in run.rows()}

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_and_compact, run.plan.cases))
    assert_plain_readers_see("results", names)


def test_a_compacted_run_names_what_is_missing_and_can_be_resumed():
    plan = make_plan(MODELS)
    rows = {"b": None, "c": {"status": "not_run", "reason": "interrupted"}}
    compact(store_run("results", plan, rows=rows).folder)
    run = Results("results").run_to_resume(plan, None)
    assert [case.model for case in run.missing_cases(run.rows())] == ["b", "c"]
    for case in plan.cases[1:]:
        run.add(make_row(run, case, attempt=2))
    assert cli("summary", "results").exit_code == 0
    compact(run.folder)
    assert_plain_readers_see("results", MODELS)
    assert len(run.attempts()) == 4


def test_merge_is_repeatable_whatever_was_compacted_meanwhile():
    plan = make_plan(["a", "b"], ["c"])
    shards = [store_run(f"shard{k}", plan, [k]) for k in (0, 1)]
    (merged,) = merge(shards, Results("all"))
    files = merged.folder.files(recursive=True)
    compact(shards[0].folder)
    merge(shards, Results("all"))
    assert merged.folder.files(recursive=True) == files
    shards[0].add(make_row(shards[0], plan.cases[0], attempt=2))
    merge(shards, Results("all"))
    assert sorted(row.attempt for row in merged.rows()) == [1, 1, 2]
    assert len(merged.attempts()) == 4
    assert_plain_readers_see("all", MODELS)


def test_a_damaged_file_is_named_and_nothing_is_deleted():
    run = retried_run("results")
    run.folder.write(f"rows+{'bad0' * 4}.parquet", b"not Parquet")
    files = run.folder.files(recursive=True)
    with pytest.raises(UserError, match=r"bad0\.parquet"):
        compact(run.folder)
    assert run.folder.files(recursive=True) == files
    assert "bad0.parquet" in cli("query", "results", "from results").stderr


@pytest.mark.parametrize("location", ["it's a=b", "odd[1]*"])
def test_query_reads_old_files_in_odd_places_and_nothing_else(location):
    for run_id in ("1-old", "2-new"):
        run = store_run(location, make_plan(["a"]), run_id=run_id, rows={"a": {"suite": "s"}})
    (old,) = Path(location, "1-old").glob("*.parquet")
    pq.write_table(pq.ParquetFile(old).read().drop_columns("suite"), old)
    assert [row["suite"] for row in query(location, "from results order by run_id")] == [None, "s"]
    assert cli("query", location, f"from read_text('{Path(__file__)}')").exit_code == 2
    assert len(run.rows()) == 1
