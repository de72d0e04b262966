"""The index of finished runs changes no answer."""

import shutil

import pytest

from benchfleet.scheduler.store import index
from benchfleet.scheduler.store.results import Results
from tests.support.commands import cli, query
from tests.support.stores import make_plan, make_row, store_run

PLAN = make_plan(["a", "b"])
SUMS = "select run_id, sum(latency_ms) as ms from results group by run_id order by run_id"


@pytest.fixture
def results(monkeypatch, tmp_path):
    monkeypatch.setattr(index, "FEWEST_RUNS", 3)
    for night in range(4):
        figures = {"latency_ms": night + 1.0, "samples_ms": [night + 0.5]}
        run = store_run("results", PLAN, run_id=f"n{night}", rows=dict.fromkeys("ab", figures))
        Results("results").compact(run)
    return tmp_path / "results"


def sums(results):
    return {line["run_id"]: line["ms"] for line in query(results, SUMS)}


def test_a_query_reads_the_index_in_place_of_the_runs_that_it_holds(results):
    (file,) = results.glob("n0/*.parquet")
    file.write_bytes(b"only the index has this run now")
    assert sums(results) == {"n0": 2, "n1": 4, "n2": 6, "n3": 8}


@pytest.mark.parametrize("sql", ["from results", "select samples_ms from results"])
def test_the_samples_come_from_the_runs_themselves(results, sql):
    assert sorted(line["samples_ms"][0] for line in query(results, sql))[::2] == [
        0.5,
        1.5,
        2.5,
        3.5,
    ]


def test_a_run_that_changes_or_goes_is_never_answered_from_the_index(results):
    run = Results("results").run("n1")
    run.add(make_row(run, PLAN.cases[0], attempt=2, latency_ms=10.0))
    assert sums(results)["n1"] == 12
    Results("results").compact(run)
    shutil.rmtree(results / "n0")
    assert sums(results) == {"n1": 12, "n2": 6, "n3": 8}


def test_a_damaged_index_is_passed_over_and_prune_leaves_no_copy(results):
    (file,) = results.glob("_index/*")
    file.write_bytes(file.read_bytes()[:-9])
    assert sums(results) == {"n0": 2, "n1": 4, "n2": 6, "n3": 8}
    assert cli("prune", results, "--drop=runs", "--keep-last=1", "--yes").exit_code == 0
    assert not any(results.glob("_index/*"))


def test_new_runs_join_a_file_that_has_room_and_leave_a_full_one_alone(results, monkeypatch):
    monkeypatch.setattr(index, "_MOST_RUNS", 6)

    def files_after(nights):
        for night in nights:
            figures = {model: {"latency_ms": night + 1.0} for model in "ab"}
            Results("results").compact(store_run("results", PLAN, run_id=f"n{night}", rows=figures))
        return set(results.glob("_index/*"))

    (full,) = files_after([4, 5])
    later = files_after([6, 7, 8])
    assert full in later and len(later) == 2
    assert sums(results) == {f"n{night}": 2 * (night + 1) for night in range(9)}
