"""`summary` of the same cases under two interpreters, or several backends and variants."""

import json

from benchfleet.schemas.setting import Method, Setting
from tests.support.commands import cli, planned_cases
from tests.support.stores import make_plan, make_row, store_run


def job(version, seconds, **more):
    return {"torch_version": version, "total_s": seconds, "epoch_s": [seconds / 2] * 2, **more}


def under(python, results, **columns):
    plan = make_plan(["mnist"]).model_copy(update={"method": Method(python=python)})
    store_run(results, plan, rows={"mnist": columns})


def releases(results):
    records = json.loads(cli("summary", results, "--format", "json").stdout)
    totals = [r for r in records if r["section"] == "release" and r["metric"] == "total s"]
    return [(record["release"], record["value"], record["ratio"]) for record in totals]


def test_two_runs_in_one_folder(tmp_path):
    under("old/python", tmp_path, **job("2.13.0", 10))
    assert releases(tmp_path) == []
    under("new/python", tmp_path, **job("2.14.1", 8))
    assert releases(tmp_path) == [("torch 2.13.0", 10, 1), ("torch 2.14.1", 8, 0.8)]
    table = cli("summary", tmp_path).stdout.partition("Side by side")[2].split()
    assert table[:8] == [
        "model",
        "setting",
        "metric",
        "torch",
        "2.13.0",
        "torch",
        "2.14.1",
        "ratio",
    ]


def test_jobs_on_other_data_are_not_set_side_by_side(tmp_path):
    under("old/python", tmp_path, **job("2.13.0", 10, dataset="synthetic"))
    under("new/python", tmp_path, **job("2.14.1", 8, dataset="MNIST 0123"))
    assert releases(tmp_path) == []


def test_nor_is_a_model_that_was_edited_in_between(tmp_path):
    under("old/python", tmp_path, **job("2.13.0", 10, model_source="before"))
    under("new/python", tmp_path, **job("2.14.1", 8, model_source="after"))
    assert releases(tmp_path) == []


def test_one_run_with_two_builds_of_one_version(tmp_path):
    cases, _ = planned_cases(tmp_path, "--only", "mnist", "--python", "a", "--python", "b")
    plan = make_plan(["mnist"], settings=[Setting(**setting) for _, setting in cases])
    run = store_run(tmp_path / "results", plan, rows={"mnist": None})
    for case, seconds in zip(plan.cases, (10, 12), strict=True):
        run.add(make_row(run, case, **job("2.14.1", seconds)))
    assert releases(tmp_path / "results") == [
        ("torch 2.14.1 (a)", 10, 1),
        ("torch 2.14.1 (b)", 12, 1.2),
    ]


def test_backends_and_variants_stand_beside_eager(tmp_path):
    settings = [Setting(), Setting(freezing=True), Setting(backend="jit"), Setting(backend="eager")]
    plan = make_plan(["mlp"], settings=settings)
    run = store_run(tmp_path, plan, rows={"mlp": None})
    outcomes = [
        {"latency_ms": 5},
        {"latency_ms": 4, "variant": "freezing", "batch_size": 4},
        {"status": "oom", "reason": "no room"},
        {"latency_ms": 10},
    ]
    for case, columns in zip(plan.cases, outcomes, strict=True):
        run.add(make_row(run, case, **{"batch_size": 8} | columns))
    records = json.loads(cli("summary", tmp_path, "--format", "json").stdout)
    assert [(r["variant"], r["ratio"]) for r in records if r["section"] == "variant"] == [
        ("eager", 1),
        ("inductor", 0.5),
        ("inductor freezing", None),
        ("jit", None),
    ]
    table = cli("summary", tmp_path, "--format", "markdown").stdout
    assert "| 10 | 5 (0.50x, better) | 4 (batch size was 8, is 4) | oom |" in table
