import json
import os
from concurrent.futures import ProcessPoolExecutor

import duckdb
import pandas
import pyarrow.dataset
import pytest

from benchfleet.scheduler.store.parquet import ROW_SCHEMA
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.row_files import compact
from benchfleet.schemas.errors import IncompleteError
from benchfleet.schemas.row import Row
from tests.support.commands import ROOT, cli, query
from tests.support.stores import make_plan, make_row, store_run

PLAN = make_plan(["a"], ["b", "c"])


def test_plain_readers_see_one_row_for_each_case_and_nothing_else(tmp_path):
    failed = {"status": "failed", "reason": "no"}
    run = store_run(tmp_path, PLAN, rows={"a": failed, "b": {"samples_ms": [1.5, 2.5]}})
    case = PLAN.cases[0]
    run.add(make_row(run, case, attempt=2, **failed), log="a log", final=False)
    run.add(make_row(run, case, attempt=3, speedup=2.0), log="a log", trace=b"a trace")
    compact(run.folder)
    (tmp_path / run.run_id / ".half-written.partial").write_bytes(b"PAR1")

    table = pyarrow.dataset.dataset(tmp_path).to_table().sort_by("model")
    assert table.schema.names == ROW_SCHEMA.names
    assert table["speedup"].to_pylist() == [2.0, None, None]
    assert table["samples_ms"].to_pylist() == [None, [1.5, 2.5], None]
    assert list(pandas.read_parquet(tmp_path)["status"]) == ["ok"] * 3
    assert duckdb.sql(f"select count(*) from '{tmp_path}/**/*.parquet'").fetchall() == [(3,)]
    assert len(query(tmp_path, "select * from attempts")) == 5


def test_the_view_shows_the_last_attempt_even_if_the_earlier_was_never_set_aside(tmp_path):
    run = store_run(tmp_path, PLAN, rows={"a": {"status": "not_run", "reason": "interrupted"}})
    run.add(make_row(run, PLAN.cases[0], attempt=2))
    assert [(row["status"], row["attempt"]) for row in query(tmp_path)] == [
        ("ok", 2),
        ("ok", 1),
        ("ok", 1),
    ]


def test_an_attempt_that_never_ran_does_not_hide_one_that_did(tmp_path):
    def assert_rows_stand(location):
        expected = [("a", "ok", 1), ("b", "oom", 1), ("c", "not_run", 3)]
        rows = Results(str(location)).run().rows()
        assert sorted((row.model, row.status, row.attempt) for row in rows) == expected
        assert [(r["model"], r["status"], r["attempt"]) for r in query(location)] == expected
        assert len(query(location, "from attempts")) == 8

    rows = {"b": {"status": "oom", "reason": "full"}, "c": None}
    run = store_run(tmp_path / "results", PLAN, rows=rows)
    stopped = {"status": "not_run", "reason": "interrupted"}
    run.add_all([make_row(run, c, attempt=k, **stopped) for c in PLAN.cases for k in (3, 2)])
    assert len(list(tmp_path.rglob("*.parquet"))) == 3
    assert_rows_stand("results")
    cli("merge", "results", "--results", "merged")
    assert_rows_stand("merged")
    compact(run.folder)
    assert_rows_stand("results")


def test_a_write_that_fails_leaves_no_file(tmp_path, monkeypatch):
    run = store_run(tmp_path, PLAN, rows={"a": None})
    before = set(tmp_path.rglob("*"))

    def fail(_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(IncompleteError, match="Input/output error"):
        run.add(make_row(run, PLAN.cases[0]))
    assert set(tmp_path.rglob("*")) == before


def test_runs_accumulate_and_a_shard_joins_the_latest_that_lacks_it(tmp_path):
    whole = [store_run(tmp_path, PLAN).run_id for _ in range(2)]
    shards = [store_run(tmp_path, PLAN, [k]).run_id for k in (0, 0, 1, 1)]
    other_plan = store_run(tmp_path, make_plan(["a"], ["z"]), [0]).run_id
    assert shards[1] == shards[2]
    assert len({*whole, *shards, other_plan}) == 6
    assert Results(str(tmp_path)).run().run_id == other_plan


def start_shard(location, k):
    return store_run(location, make_plan(*([f"m{n}"] for n in range(4))), [k]).run_id


def test_shards_that_start_at_once_in_one_folder_are_one_run(tmp_path):
    with ProcessPoolExecutor(4) as pool:
        assert len(set(pool.map(start_shard, [tmp_path] * 4, range(4)))) == 1


def test_a_row_that_is_not_ok_needs_a_reason():
    with pytest.raises(ValueError, match="needs a reason"):
        Row(run_id="r", case_id="c", model="m", status="crashed")


@pytest.mark.parametrize(
    "sql",
    [
        "copy (select 1) to '{out}'",
        "select 1; copy (select 1) to '{out}'",
        "attach '{out}'",
        "drop view results",
        "set enable_external_access = true",
        "select * from read_text('{readable}')",
        "select nonsense from results",
    ],
)
def test_query_is_read_only_and_its_errors_are_messages(tmp_path, sql):
    store_run(tmp_path / "results", PLAN)
    (tmp_path / "mine.txt").write_text("outside the results")
    sql = sql.format(out=tmp_path / "out", readable=tmp_path / "mine.txt")
    done = cli("query", tmp_path / "results", sql)
    assert (done.exit_code, done.stderr[:6]) == (2, "error:")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [
        ("csv", "model,speedup\na|[b],1.5\nc,\n"),
        ("markdown", "| a\\|\\[b] | 1.5 |\n| c | - |"),
        ("table", "a|[b]"),
        ("json", '"speedup": null'),
    ],
)
def test_query_formats(tmp_path, output_format, expected):
    store_run(tmp_path, make_plan(["a|[b]", "c"]), rows={"a|[b]": {"speedup": 1.5}})
    sql = "select model, speedup from results order by model"
    assert expected in cli("query", tmp_path, sql, "--format", output_format).stdout


@pytest.mark.parametrize("command", [["summary"], ["query", "select * from results"]])
def test_a_damaged_file_is_named(tmp_path, command):
    store_run(tmp_path, PLAN)
    damaged = next(tmp_path.rglob("*.parquet"))
    damaged.write_bytes(damaged.read_bytes()[:100])
    done = cli(command[0], tmp_path, *command[1:])
    assert (done.exit_code, damaged.name in done.stderr) == (2, True)


def test_a_newer_format_is_refused(tmp_path):
    plan_file = tmp_path / store_run(tmp_path, PLAN).run_id / "_plan.json"
    plan_file.write_text(json.dumps(json.loads(plan_file.read_text()) | {"format_version": 99}))
    assert "upgrade benchfleet" in cli("summary", tmp_path).stderr


def test_format_1_still_opens_whole():
    sample = ROOT / "tests/scheduler/store/format_1"
    stored = pyarrow.dataset.dataset(sample).to_table().sort_by("model")
    assert all(ROW_SCHEMA.field(field.name).type == field.type for field in stored.schema)
    rows = query(sample)
    assert [(row["model"], row["status"]) for row in rows] == [
        ("gpt_decoder", "ok"),
        ("unet", "skipped"),
    ]
    assert rows[0]["samples_ms"] == stored["samples_ms"][0].as_py()
    assert cli("summary", sample).exit_code == 0


def test_every_column_is_documented():
    manual = (ROOT / "docs/reference/columns.md").read_text()
    assert [name for name in ROW_SCHEMA.names if f"`{name}`" not in manual] == []
