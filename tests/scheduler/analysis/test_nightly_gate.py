"""One alarm for one change, over many nights."""

import json
from pathlib import Path

import pytest

from benchfleet.scheduler.scenarios.timing.probing import doubt_of_speed
from benchmarks import made_up_nights
from tests.support.commands import cli
from tests.support.files import gate, night

STEADY = [100, 101, 99.5, 100.5, 99, 100]
SAME = {"model_source": "m", "environment_id": "e", "evidence_id": "v"}


def told(figures, *flags):
    """Adds a night for each figure, and returns what the gate said of `a` on each."""
    said = []
    for figure in figures:
        night("all", {"a": figure, "b": 50})
        done = gate("all", "all", *flags)
        said.append((done.verdicts["a"], done.cases["a"]["ongoing"], done.exit_code))
    return said


@pytest.mark.parametrize("earlier", [1, 2, 3, 6])
def test_a_step_is_news_once_and_never_becomes_the_baseline(earlier):
    told(STEADY[:earlier])
    said = told([1.3 * figure for figure in STEADY * 3], "--allow", "ongoing")
    assert said == [("regressed", False, 1)] + [("regressed", True, 0)] * 17
    done = gate("all", "all")
    assert (done.exit_code, done.cases["a"]["since"]) == (1, f"night-{earlier}")
    assert done.cases["a"]["change"] == pytest.approx(0.3, abs=0.02)
    assert told([100]) == [("pass", False, 0)]
    assert "back at its level" in gate("all", "all").cases["a"]["reason"]


def test_a_row_that_is_incomparable_for_a_new_reason_is_news():
    rows = [{"latency_ms": 100, "batch_size": size} for size in (1, 2, 4)]
    assert told(rows, "--allow", "ongoing")[1:] == [("incomparable", False, 1)] * 2


def test_a_creep_is_caught_and_stays():
    told(STEADY)
    verdicts = [one[0] for one in told([x * 1.008**k for k, x in enumerate(STEADY * 5)])]
    assert verdicts[:3] == ["pass"] * 3
    assert verdicts[-12:] == ["regressed"] * 12


@pytest.mark.parametrize(
    ("later", "verdict"),
    [
        ({"status": "failed", "reason": "it went wrong"}, "broken"),
        ({"latency_ms": 100, "graph_breaks": 2}, "regressed"),
        ({"latency_ms": 130, "model_text": "edited"}, "regressed"),
    ],
)
def test_nor_does_a_failure_a_break_or_an_edit(later, verdict):
    told([{"latency_ms": x, "graph_breaks": 0, "model_text": "first"} for x in STEADY])
    assert told([later] * 12)[2:] == [(verdict, True, 1)] * 10


@pytest.mark.parametrize("baseline", ["all", "apart"])
def test_single_cases_are_accepted(baseline):
    for figure in STEADY:
        night(baseline, {"a": figure, "b": figure, "c": figure})
    night("all", {"a": 130, "b": 130, "c": 100})
    assert gate("all", baseline, "--update", "--only", "a").exit_code == 0
    assert gate("all", baseline).verdicts == {"a": "pass", "b": "regressed", "c": "pass"}
    night("all", {"a": 130, "b": 130})
    assert gate("all", baseline).verdicts == {"a": "pass", "b": "regressed", "c": "missing"}


def test_a_gain_or_a_new_model_fails_nothing_and_a_lasting_gain_is_the_level():
    told(STEADY)
    said = told([70, 70.5, 69.5, 70, 100])
    assert [one[0] for one in said] == [*["improved"] * 3, "pass", "regressed"]
    assert [one[2] for one in said] == [0, 0, 0, 0, 1]
    night("all", {"a": 70, "b": 50, "c": 1})
    assert gate("all", "all").exit_code == 0


def test_news_comes_first_and_what_moved_together_is_a_group():
    for slow in ("", "", "", "", "a", "axyz"):
        models = {name: {"latency_ms": 200 if name in slow else 100} for name in "abxyz"}
        night(
            "all", {n: one | {"node": "two" if n in "xyz" else "one"} for n, one in models.items()}
        )
    records = gate("all", "all").records
    assert [one["name"] for one in records] == [*"xyzab"]
    together = "3 cases regressed in night-5, and share the node two"
    assert [one["group"] for one in records] == [together] * 3 + [None] * 2
    shown = cli("gate", "--actual", "all", "--expected", "all").stdout
    assert together in shown
    assert "ongoing since night-4" in shown


@pytest.mark.parametrize(
    ("reason", "verdict"),
    [("RuntimeError: no /tmp/b at 0x7f2", "pass"), ("RuntimeError: shapes differ", "broken")],
)
def test_only_the_same_error_is_expected(reason, verdict):
    ending = {"status": "failed", "failure": "exception", "failure_subject": "RuntimeError"}
    night("old", {"a": {"status": "failed", "reason": "RuntimeError: no /tmp/a at 0x11"}, "b": 1})
    night("new", {"a": ending | {"reason": reason}, "b": 1})
    assert gate("new", "old").verdicts["a"] == verdict


@pytest.mark.parametrize(
    ("columns", "verdict"),
    [
        ({"latency_ms": 150, "probe_ms": 1.5}, "pass"),
        ({"latency_ms": 150, "probe_ms": 1.5, "evidence_id": "other"}, "inconclusive"),
        ({"latency_ms": 150, "probe_ms": 1.0}, "regressed"),
        ({"latency_ms": 150, "probe_ms": 0.6}, "regressed"),
        ({"latency_ms": 300, "probe_ms": 1.5}, "regressed"),
        # Another torch may be what slowed the probe.
        ({"latency_ms": 150, "probe_ms": 1.5, "environment_id": "other"}, "regressed"),
    ],
)
def test_the_probe_widens_the_band_and_corrects_no_figure(columns, verdict):
    night("old", {"a": SAME | {"latency_ms": 100, "probe_ms": 1.0}})
    night("new", {"a": SAME | columns})
    case = gate("new", "old").cases["a"]
    assert (case["verdict"], case["actual"]) == (verdict, columns["latency_ms"])
    assert case["reason"].startswith("its code, inputs and env") == (len(columns) == 2)


def test_a_machine_that_is_far_slower_than_it_usually_is_puts_a_row_in_doubt():
    codes = [
        [one.code for one in doubt_of_speed(ms, Path("probes/x"))] for ms in (3, 1, 1, 1.3, 2.4)
    ]
    assert codes == [[], [], [], [], ["slow_machine"]]


@pytest.mark.slow
def test_the_chance_of_a_false_alarm_is_for_the_whole_run():
    assert made_up_nights.red_share(made_up_nights.plain_noise, 10, 200) <= 0.05
    assert made_up_nights.red_share(made_up_nights.like_real_nights, 30, 100) <= 0.1
    assert made_up_nights.caught_share(made_up_nights.plain_noise, 10, 100, 0.1, 1) >= 0.9


def test_history_says_what_is_worse_than_a_month_ago_and_what_was_undone():
    for day in range(45):
        night("all", {"slowed": 100 + 20 * (day >= 30), "mended": 100 + 80 * (25 <= day < 30)})
    records = json.loads(cli("history", "all", "--format=json").stdout)
    cases = [one for one in records if one["scope"] == "case"]
    levels = [
        (r["name"], r["then"], r["now"], r["verdict"]) for r in cases if r["section"] == "level"
    ]
    assert levels == [("slowed", 100, 120, "regressed"), ("mended", 100, 100, None)]
    undone = {(r["name"], r["run_after"]): r["undone"] for r in cases if r["section"] == "shift"}
    assert undone[("mended", "night-25")] == "night-30"
    assert undone[("slowed", "night-30")] is None


def test_a_shift_lies_between_two_runs_that_moved_its_way():
    import numpy as np

    from benchfleet.scheduler.analysis.change_points import find_shifts

    chance, seen = np.random.default_rng(0), 0
    for _ in range(300):
        logs = chance.normal(0, 0.02, 30) + 0.2 * (chance.random(30) < 0.15)
        for shift in find_shifts(values := np.exp(logs + 0.1 * (np.arange(30) > 14))):
            seen += 1
            assert (values[shift.index] > values[shift.index - 1]) == (shift.after > shift.before)
    assert seen > 50
