"""Sweeps of a model's params."""

import json

import pytest

from benchfleet.schemas.params import with_changes
from benchfleet.schemas.setting import Setting
from tests.support.commands import cli, planned_cases, query
from tests.support.stores import make_plan, make_row, store_run

PARAMS = "params: {width: 8, rate: 0.1, code: '007', bias: true, length: {full: 9, tiny: 2}}"


@pytest.fixture
def swept(zoo, tmp_path):
    zoo.add("has", metadata=PARAMS)
    zoo.add("lacks")

    def by_model(*flags):
        cases, _ = planned_cases(tmp_path, "--zoo", zoo, *flags)
        return [(model, setting.get("params", {})) for model, setting in cases]

    return by_model


def test_values_are_crossed_for_the_models_that_have_the_key(swept):
    found = swept("--param", "width=1, 2", "--param=code=010", "--param=bias=False,true")
    crossed = [{"bias": b, "code": "010", "width": w} for b in (False, True) for w in (1, 2)]
    assert found == [*(("has", one) for one in crossed), ("lacks", {})]


def test_a_suite_and_a_flag_give_the_same_cases(swept, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "params: {rate: [1, 0.5], width: 3}\nsettings: {params: {width: 4}}"
    )
    from_flags = swept("--param=rate=1.0,.5,0.50", "--param=width=4")
    assert json.dumps(swept("--suite=s.yaml")) == json.dumps(from_flags)
    assert swept("--suite=s.yaml", "--param=rate=2")[0] == ("has", {"rate": 2, "width": 4})


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("widht=1", "no selected model has params.widht in its metadata; did you mean 'width'?"),
        ("width=wide", "has has params.width: 8, and wide is not a number"),
        ("width=nan", "nan is not a number"),
        ("bias=2", "2 is not true or false"),
        ("width", "give it as NAME=VALUE,VALUE"),
    ],
)
def test_a_wrong_param_is_refused(swept, zoo, flag, words):
    done = cli("plan", "--zoo", zoo, "--param", flag)
    assert done.exit_code == 2
    assert words in done.stderr


def test_a_change_reaches_each_scale_and_nested_keys():
    params = {"length": {"full": 9, "tiny": 2}, "full": {"layers": 3, "heads": 2}}
    changed = with_changes(params, {"length": 5, "full.layers": 1})
    assert changed == {"length": {"full": 5, "tiny": 5}, "full": {"layers": 1, "heads": 2}}


def test_a_param_is_never_taken_for_a_switch():
    own, switch = Setting(params={"optimizer": "adam"}), Setting("training", optimizer="adam")
    assert own.variant("cpu") != switch.variant("cpu")


def test_the_model_gets_the_value_or_the_case_fails(plain_worker):
    code = "def example_inputs(size, params): return torch.randn(size, params['width'], 8)"
    how = {"metadata": PARAMS, "backend": "eager", "params": {"width": 3}}
    row = plain_worker.measure(bottom=code, **how)
    assert (row.flops, row.params, row.variant) == (2 * 8 * 3 * 64, '{"width": 3}', "width=3")
    assert row.peak_flops_source == "measured"
    assert row.share_of_peak == pytest.approx(
        row.flops / row.latency_ms * 1000 / row.peak_flops_per_s
    )
    assert "no function in model.py names `params`" in plain_worker.measure(**how).reason


def test_a_query_can_pivot_on_params_and_still_cannot_write():
    plan = make_plan(["m"], settings=[Setting(params={"width": n}) for n in (1, 2)])
    run = store_run("results", plan, rows={"m": None})
    for case in plan.cases:
        run.add(make_row(run, case, **case.setting.columns("cpu"), latency_ms=3.0))
    cells = "select model, params->>'width' as width, latency_ms from results"
    pivot = f"pivot ({cells}) on width using min(latency_ms)"
    assert query("results", f"/* é; */ {pivot}; -- done") == [{"model": "m", "1": 3.0, "2": 3.0}]
    for writing in (
        f"create table t as {pivot}",
        f"copy ({pivot}) to 'x.csv'",
        f"{pivot}; select 1",
    ):
        assert "read-only" in cli("query", "results", writing).stderr
