"""Rare slow steps: the model's count, and the machine's do not."""

import pytest

from benchfleet.scheduler.child.protocol import Block
from benchfleet.scheduler.scenarios.compare import sequential, turns
from benchfleet.scheduler.scenarios.timing.stalls import has_stalls, mean_of, own_samples
from benchfleet.schemas.comparison import ComparisonRules
from tests.support.files import gate, night


@pytest.mark.parametrize("period", [2, 10, 50, 150, 200])
@pytest.mark.parametrize("offset", [0, 1])
def test_the_mean_is_that_of_whole_periods(period, offset):
    samples = [1 + 2 * period * (step % period == offset) for step in range(413)]
    assert mean_of(samples) == pytest.approx(3, rel=0.003)


def test_a_wait_for_a_core_is_no_stall_of_the_models():
    quiet = [Block([1.0] * 10, contention=0)] * 9
    waited, worked = (Block([1.0] * 9 + [51.0], contention=share) for share in (50 / 60, 0))
    assert not has_stalls(own_samples([*quiet, waited]))
    assert mean_of(own_samples([*quiet, waited])) == pytest.approx(1)
    assert has_stalls(own_samples([*quiet, worked]))
    assert mean_of(own_samples([*quiet, worked])) == pytest.approx(1.5)


def test_a_stall_in_one_pair_passes_and_one_in_every_pair_does_not():
    def verdict(ratios):
        found = sequential.judge(ratios, ComparisonRules(), 1, only_alarms=True)
        return found and found.verdict

    assert verdict([1.0, 1.9, 0.99]) == "pass"
    assert verdict([1.9, 2.0, 2.1]) is None
    assert verdict([1.9, 2.0, 2.1, 2.0, 1.95, 2.05, 2.0]) == "regressed"


@pytest.mark.parametrize(("within_s", "rounds"), [(60, 200), (5, 25)])
def test_turns_go_on_until_a_period_has_passed_or_the_time_is_up(within_s, rounds):
    now_ms = [0]

    def side(steps):
        now_ms[0] += 100
        return [100.0]

    taken = turns.take_turns([side, side], 1, 1, 0, None, lambda: now_ms[0] / 1000, (200, within_s))
    assert len(taken.baseline) == rounds


def test_a_run_stores_the_mean_step_and_the_gate_can_judge_it(plain_worker):
    stalling = """
    def optimizer(parameters):
        made, steps = torch.optim.SGD(parameters, lr=0.01), iter(range(1, 10**9))
        made.register_step_post_hook(lambda *_: time.sleep(0.2 * (next(steps) % 100 == 0)))
        return made
    """
    method = {"repeat": None, "time_budget_s": 2}
    row = plain_worker.measure(bottom=stalling, backend="eager", mode="training", method=method)
    assert row.longest_period >= 200
    assert row.mean_latency_ms > row.latency_ms + 1

    night("base", {"a": {"latency_ms": 1, "mean_latency_ms": 1}})
    night("new", {"a": {"latency_ms": 1, "mean_latency_ms": 2}})
    assert gate("new", "base", "--metric", "mean").verdicts == {"a": "regressed"}
