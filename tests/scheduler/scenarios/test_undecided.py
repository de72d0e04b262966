"""A comparison that decides nothing says so, and keeps what it measured."""

import json
import re
import signal

import pytest

from benchfleet.scheduler.driver.options import RunOptions
from benchfleet.scheduler.driver.record import RunRecord
from benchfleet.scheduler.formats.upstream.backed_unbacked import lines_for
from benchfleet.scheduler.scenarios.compare import sequential
from benchfleet.scheduler.store.results import Results
from benchfleet.schemas.comparison import ComparisonRules
from tests.support.commands import QUICK, finish, query, wait_until
from tests.support.stores import make_plan, make_row, store_run

SLOWER = "time.sleep(float(os.environ.get('NAP', 0.002)))"


def test_an_interrupted_comparison_keeps_its_pairs(executor, zoo, tmp_path):
    loads = tmp_path / "loads"
    # The answers take two loads, and the third pair never ends.
    count = f"print(1, file=open('{loads}', 'a'), flush=True)"
    stall = f"time.sleep(300 * (len(open('{loads}').read().split()) > 6))"
    zoo.add("net", forward=SLOWER, top=f"{count}\n{stall}")
    flags = ["--zoo", zoo, *QUICK, "--threads=1", "--candidate-env=NAP=0.02", "--format=json"]
    driver = executor.start_run(*flags, cwd=tmp_path, command="compare")
    wait_until(lambda: loads.exists() and len(loads.read_text().split()) > 6)
    driver.send_signal(signal.SIGTERM)
    done = finish(driver)
    assert done.returncode == 130
    (row,) = query("results")
    assert (row["status"], row["verdict"], len(row["pair_ratios"])) == (
        "not_run",
        "inconclusive",
        2,
    )
    assert json.loads(done.stdout)[0]["ratio"] == row["ratio"] > 2
    assert "the run was interrupted" in row["verdict_reason"]


@pytest.mark.parametrize(
    ("columns", "verdict"),
    [
        ({}, "inconclusive"),
        ({"status": "skipped", "reason": "unlike inputs", "model_source": "1"}, "incomparable"),
    ],
)
def test_what_is_undecided_exits_3_unless_it_is_allowed(columns, verdict):
    plan = make_plan(["a", "b"])
    for allowed, code in [((), 3), ((verdict,), 0)]:
        record = RunRecord(Results("results"), plan, RunOptions(allowed=allowed), print)
        record.open()
        passed = make_row(record.run, plan.cases[0], verdict="pass", ratio=1)
        undecided = make_row(record.run, plan.cases[1], verdict=verdict, **columns)
        assert record.exit_code([passed, undecided])[0] == code


@pytest.mark.parametrize(
    ("ratios", "pairs"),
    [([1.44], 7), ([1.4, 1.5, 1.42], 7), ([1.03, 1.07, 1.05], 12), ([0.7, 1.5], None)],
)
def test_the_pairs_that_would_settle_a_case(ratios, pairs):
    assert sequential.pairs_to_settle(ratios, ComparisonRules(), cases=1) == pairs


def test_the_lines_that_a_script_for_upstreams_comparison_looks_for():
    run = store_run("results", make_plan(["slower", "faster", "broken"]))
    timed = {"verdict": "regressed", "baseline_latency_ms": 10}
    columns = [
        timed | {"latency_ms": 11.25, "ratio": 1.125},
        timed | {"latency_ms": 9, "ratio": 0.9},
        {"verdict": "broken", "status": "failed", "reason": "it raised"},
    ]
    rows = [make_row(run, case, **one) for case, one in zip(run.plan.cases, columns, strict=True)]
    text = "\n".join(lines_for(rows))
    slower = re.findall(r"(?m)^ +(\S+) +([\d.]+) +([\d.]+) +\+([\d.]+)%", text)
    assert slower == [("slower", "10.000", "11.250", "12.5")]
    assert re.findall(r"--- (\w+) ---\n +unbacked.*FAILED", text) == ["broken"]
