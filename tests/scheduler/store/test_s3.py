"""Results in a real S3 server on loopback."""

import os
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pyarrow.fs import FileSelector

from benchfleet.scheduler.driver.options import RunOptions
from benchfleet.scheduler.driver.record import RunRecord
from benchfleet.scheduler.store import row_files
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.worker.messages import Outcome
from benchfleet.schemas.errors import UserError
from tests.scheduler.store.test_compaction import retried_run, what_we_see
from tests.support.commands import QUICK, cli, finish, query, start_run, wait_until
from tests.support.s3 import READER, Relay
from tests.support.stores import make_plan, make_row, store_run


def test_shards_that_run_at_once_are_one_run(bucket, cluster, zoo, tmp_path):
    for name in "abcd":
        zoo.add(name, init="print('hello')")
    results = f"{bucket}/nightly"
    flags = ["--zoo", zoo, *QUICK, "--threads", 1, "--total-partitions", 2, "--results", results]
    shards = [cluster.start_run(*flags, "--partition-id", k, cwd=tmp_path) for k in (0, 1)]
    assert [finish(shard).returncode for shard in shards] == [0, 0]

    rows = query(results)
    assert [row["model"] for row in rows] == list("abcd")
    assert len({row["run_id"] for row in rows}) == 1
    assert cli("summary", results).exit_code == 0
    assert cli("merge", results, "--results", tmp_path / "local").exit_code == 0
    log = tmp_path / "local" / rows[0]["run_id"] / rows[0]["log_path"]
    assert "hello" in log.read_text().splitlines()


def test_eight_shards_that_start_in_the_same_instant_agree_on_the_run(bucket):
    plan = make_plan(*([f"m{k}"] for k in range(8)))
    start = threading.Barrier(8)

    def shard(k):
        start.wait()
        return store_run(f"{bucket}/race", plan, [k]).run_id

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(shard, range(8)))) == 1
    assert len(query(f"{bucket}/race")) == 8


def test_wrong_credentials_are_refused_before_anything_runs(bucket, cluster, tmp_path):
    wrong = {"AWS_SECRET_ACCESS_KEY": "wrong"}
    done = cluster.run(*QUICK, "--results", f"{bucket}/denied", cwd=tmp_path, environment=wrong)
    assert done.returncode == 2
    assert "s3://bench/denied" in done.stderr
    assert "attaching" not in done.stderr


def test_a_location_that_can_only_be_read_is_not_usable(bucket, monkeypatch):
    location = f"{bucket}/read-only"
    run = store_run(location, make_plan(["a"]))
    results = Results(location)
    results.check_usable()
    left = results.folder.filesystem.get_file_info(FileSelector(results.folder.path))
    assert [entry.base_name for entry in left] == [run.run_id]

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER)
    assert len(query(location)) == 1
    with pytest.raises(UserError, match=f"cannot write {location}") as refusal:
        Results(location).check_usable()
    assert refusal.value.exit_code == 2


def test_compaction_and_an_accepted_baseline(bucket):
    location, baseline = f"{bucket}/compacted", f"{bucket}/baseline"
    run = retried_run(location)
    before = what_we_see(location)
    Results(location).compact(run)
    assert len(row_files.list_names(run.folder)) == 1
    assert what_we_see(location) == before
    assert cli("gate", "--actual", location, "--expected", baseline, "--update").exit_code == 0
    assert len(Results(baseline).run().rows()) == 3


@pytest.fixture
def cut_off(bucket, zoo, tmp_path, request):
    """A run whose store has just gone away, as its one case ended; the relay; and the store."""
    began, go = tmp_path / "began", tmp_path / "go"
    wait = f"open('{began}', 'w').close()\nwhile not os.path.exists('{go}'): time.sleep(0.05)"
    zoo.add("a", top=f"import os, time\n{wait}")
    results = f"{bucket}/{request.node.name}"
    with closing(Relay(os.environ["AWS_ENDPOINT_URL_S3"])) as relay:
        flags = ["--zoo", zoo, *QUICK, "--executor=local", "--results", results]
        driver = start_run(
            *flags, cwd=tmp_path, environment={"AWS_ENDPOINT_URL_S3": relay.endpoint}
        )
        wait_until(began.exists)
        relay.down = True
        go.touch()
        assert any("it is tried again" in line for line in driver.stderr)
        yield driver, relay, results


def test_a_run_outlasts_an_outage(cut_off):
    driver, relay, results = cut_off
    relay.down = False
    assert finish(driver).returncode == 0
    assert [row["status"] for row in query(results)] == ["ok"]


def test_rows_that_the_store_never_took_are_kept(bucket, monkeypatch):
    location = f"{bucket}/never-took"
    with closing(Relay(os.environ["AWS_ENDPOINT_URL_S3"])) as relay, monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL_S3", relay.endpoint)
        patch.setattr("benchfleet.scheduler.store.folder._LONGEST_OUTAGE_S", 0)
        (results := Results(location)).wait_out_outages(lambda: False)
        record = RunRecord(results, make_plan(["a"]), RunOptions(), print)
        record.open()
        relay.down = True
        row = make_row(record.run, record.plan.cases[0], latency_ms=7)
        with pytest.raises(UserError, match="cannot write"):
            record.add(Outcome(row, "its log"), "worker", final=True)
    command = shlex.split(record.rescue().partition(": benchfleet ")[2])
    assert cli(*command).exit_code == 0
    assert [(one["run_id"], one["latency_ms"]) for one in query(location)] == [(row.run_id, 7)]
