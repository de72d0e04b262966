"""Turn-taking and the budget, on a made-up clock."""

import itertools
import random

import pytest

from benchfleet.scheduler.driver.event_loop import Budget
from benchfleet.scheduler.scenarios.compare import turns
from benchfleet.scheduler.scenarios.performance import MAX_TURN_STEPS, TURN_MS
from benchfleet.scheduler.scenarios.timing.warm_up import steps_per_block


class Machine:
    """Its speed wanders by a factor of two, slowly, and now and then a step is held up."""

    def __init__(self, jitter=0):
        self.now_s, self.order, self._random = 0.0, [], random.Random(1)
        self._jitter = jitter

    def side(self, name, step_ms):
        def time_steps(steps):
            self.order.append(name)
            slowness = 1 + abs(self.now_s % 4 - 2) / 2
            slowness *= self._random.lognormvariate(0, self._jitter)
            held_up = 5 if self._random.random() < 0.1 else 1
            self.now_s += steps * step_ms * slowness / 1000
            return [step_ms * slowness * held_up] * steps

        return time_steps

    def turns(self, old_ms, new_ms, budget_s=10, setup_s=0, rounds=None):
        sides = [self.side("old", old_ms), self.side("new", new_ms)]
        steps = steps_per_block(old_ms, MAX_TURN_STEPS, TURN_MS)
        return turns.take_turns(sides, steps, budget_s, setup_s, rounds, lambda: self.now_s)


def test_drift_and_spikes_cancel_whichever_arm_chance_puts_first():
    machines = [Machine() for _ in range(40)]
    for machine in machines:
        assert machine.turns(2, 2.06).ratio == pytest.approx(1.03, abs=0.003)
    assert {machine.order[0] for machine in machines} == {"old", "new"}


def test_a_noisy_machine_gets_more_rounds_and_so_does_a_pair_that_was_slow_to_start():
    quiet, noisy = (len(Machine(jitter).turns(2, 2).baseline) for jitter in (0, 0.05))
    costly = Machine(0.05).turns(2, 2, setup_s=15)
    assert 2 * quiet < noisy < len(costly.baseline) / 2
    assert costly.ratio == pytest.approx(1, abs=0.01)
    (hopeless := Machine(0.3)).turns(10, 10, budget_s=5, setup_s=15)
    assert 5 <= hopeless.now_s < 5.2


def test_a_first_epoch_is_set_only_against_the_other_first_epoch():
    for baseline_leads in (True, False):
        assert turns.Turns([50, 1], [55, 1.1], baseline_leads).ratio == pytest.approx(1.1)


def test_slow_steps_get_few_rounds_and_repeat_fixes_the_number():
    assert len(Machine().turns(4000, 4000).baseline) == turns.MIN_ROUNDS_OVER_BUDGET
    assert len(Machine().turns(4000, 4000, rounds=7).baseline) == 7


def test_a_budget_is_shared_out_and_never_exceeded():
    clock = itertools.chain([0, 0, 90, 200]).__next__
    budget = Budget(100, clock)
    first, last, late = (budget.time_share(cases, workers=1) for cases in (9, 1, 1))
    assert (first.share_s, first.limit_s) == (20, 100)
    assert (last.share_s, late.share_s, late.limit_s) == (10, 0, 0)
    assert Budget(None).time_share(9, 1) is None
