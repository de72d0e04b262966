"""The statistics, on made-up ratios and on the noise that benchmarks/compare_proof.py recorded."""

import json
import math
import random
from collections import Counter
from pathlib import Path

import pytest
from scipy import stats

from benchfleet.scheduler.scenarios.compare import sequential
from benchfleet.schemas.comparison import ComparisonRules

RECORDED = json.loads(Path(__file__).with_name("recorded_noise.json").read_text())
MODELS_IN_A_RUN = 100


def decide(draw, cases=MODELS_IN_A_RUN):
    ratios = [draw()]
    while not (judgement := sequential.judge(ratios, ComparisonRules(), cases)):
        ratios.append(draw())
    return judgement, len(ratios)


def simulated_run(rng, slowdown):
    """Each case draws its pairs from those of one recorded model, idle or under load."""
    sources = [ratios for condition in RECORDED.values() for ratios in condition.values()]

    def verdict(ratios):
        # Which arm was which was arbitrary, so each recorded ratio stands for its inverse too.
        return decide(lambda: (1 + slowdown) * rng.choice(ratios) ** rng.choice((1, -1)))[0].verdict

    return Counter(verdict(rng.choice(sources)) for _ in range(MODELS_IN_A_RUN))


def test_under_one_in_a_hundred_unchanged_runs_has_a_false_alarm():
    rng = random.Random(0)
    runs = [simulated_run(rng, 0) for _ in range(300)]
    assert sum(bool(run["regressed"] + run["improved"]) for run in runs) <= 3
    assert sum(run["pass"] for run in runs) > 0.98 * 300 * MODELS_IN_A_RUN


@pytest.mark.parametrize(("slowdown", "caught"), [(0.03, 0.9), (0.05, 0.95)])
def test_slowdowns_are_caught_and_seldom_passed(slowdown, caught):
    rng = random.Random(0)
    verdicts = sum((simulated_run(rng, slowdown) for _ in range(10)), Counter())
    assert verdicts["regressed"] >= caught * verdicts.total()
    assert verdicts["pass"] <= 0.05 * verdicts.total()


def test_a_slowdown_of_two_percent_is_not_given_up_on_while_more_pairs_may_show_it():
    rng = random.Random(0)
    verdicts = Counter(
        decide(lambda: 1.02 * math.exp(rng.gauss(0, 0.013)), cases=100)[0].verdict
        for _ in range(1000)
    )
    assert verdicts["regressed"] >= 900


def test_looking_often_stays_within_the_chance_allowed_even_at_a_change_of_exactly_one_percent():
    rng = random.Random(0)
    verdicts = Counter(
        decide(lambda: 1.01 * math.exp(rng.gauss(0, 0.02)), cases=1)[0].verdict for _ in range(3000)
    )
    assert verdicts["regressed"] + verdicts["improved"] <= 0.01 * 3000


def test_arms_that_differ_by_half_a_percent_in_every_case_raise_no_more_alarms():
    rng = random.Random(0)
    runs = [simulated_run(rng, 0.005) for _ in range(200)]
    assert sum(bool(run["regressed"] + run["improved"]) for run in runs) <= 2


def test_the_interval_is_students():
    ratios = [1.01, 1.04, 0.99, 1.05]
    expected = stats.ttest_1samp([math.log(ratio) for ratio in ratios], 0).confidence_interval()
    found = sequential.estimate(ratios)
    assert (found.low, found.high) == pytest.approx(tuple(map(math.exp, expected)))


def test_screening_never_accuses_and_its_pairs_are_no_part_of_the_confirmation():
    suspicious, innocent = [1.5, 1.501, 1.499], [1.0, 1.001, 0.999, 1.0]
    assert sequential.judge(suspicious, ComparisonRules(), 1) is None
    assert sequential.judge(suspicious, ComparisonRules(), 1, last=True).verdict == "inconclusive"
    cleared = sequential.judge(suspicious + innocent, ComparisonRules(), 1)
    assert (cleared.verdict, cleared.estimate.ratio) == ("pass", pytest.approx(1, abs=1e-4))


@pytest.mark.parametrize(
    ("ratio", "scatter", "verdict", "pairs"),
    [
        (1.0, 0.001, "pass", 3),
        (1.004, 0.0001, "pass", 3),
        (1.008, 0.0001, "pass", 5),
        (1.02, 0.0001, "regressed", 9),
        (0.9, 0.001, "improved", 7),
        (1.0, 0.2, "inconclusive", sequential.MOST_PAIRS),
    ],
)
def test_each_verdict(ratio, scatter, verdict, pairs):
    signs = iter([1, -1] * sequential.MOST_PAIRS)
    judgement, used = decide(lambda: ratio * math.exp(scatter * next(signs)))
    assert (judgement.verdict, used) == (verdict, pairs)


def test_a_larger_plan_needs_more_evidence():
    ratios = [1.05, 1.054, 1.046] * 2 + [1.05]
    assert sequential.judge(ratios, ComparisonRules(), cases=1).verdict == "regressed"
    assert sequential.judge(ratios, ComparisonRules(), cases=1000) is None
