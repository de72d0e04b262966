"""The timing logic, on a fake clock."""

import random
from itertools import count
from statistics import median

import pytest

from benchfleet.scheduler.child.protocol import Block
from benchfleet.scheduler.scenarios.timing.intervals import around, median_half_width
from benchfleet.scheduler.scenarios.timing.rounds import time_in_turns
from benchfleet.scheduler.scenarios.timing.warm_up import warm_up
from benchfleet.schemas.setting import Method


class Machine:
    """`step_ms(side, n)` is the time of that side's nth step."""

    def __init__(self, step_ms, recompiles=lambda block: False, contention=lambda block: 0.0):
        self.step_ms, self.recompiles, self.contention = step_ms, recompiles, contention
        self.now, self.order = 0.0, []
        self.steps = {"eager": count(), "backend": count()}

    def clock(self):
        return self.now

    def block(self, side, steps):
        self.order.append(side)
        samples = [self.step_ms(side, next(self.steps[side])) for _ in range(steps)]
        self.now += sum(samples) / 1000
        return Block(
            samples,
            [],
            self.contention(len(self.order)),
            "a guard failed" if self.recompiles(len(self.order)) else None,
        )

    def warm_up(self, budget_s=2.5):
        return warm_up(self.block, "backend", budget_s, self.clock)

    def time(self, step_ms=10, **method):
        return time_in_turns(self.block, step_ms, Method(**method), self.clock)


def noisy(spread, seed=0):
    draw = random.Random(seed)
    return lambda side, _: {"eager": 15, "backend": 10}[side] * draw.lognormvariate(0, spread)


def test_warm_up_lasts_until_the_decay_is_over():
    warmup = Machine(lambda _, n: 10 + 40 * 0.7**n).warm_up()
    assert warmup.settled
    assert warmup.step_ms == pytest.approx(10, rel=0.01)


def test_noise_alone_settles():
    assert all(Machine(noisy(0.1, seed)).warm_up().settled for seed in range(50))


def test_a_step_that_keeps_growing_never_settles():
    assert not Machine(lambda _, n: 10 + 0.3 * n).warm_up().settled


def test_a_recompile_starts_the_warm_up_again():
    assert Machine(lambda *_: 10).warm_up().steps == 8
    assert Machine(lambda *_: 10, recompiles=lambda block: block == 5).warm_up().steps == 13


def test_a_slow_step_is_run_only_a_few_times():
    machine = Machine(lambda *_: 24_000)
    warmup = machine.warm_up()
    timing = machine.time(warmup.step_ms)
    assert (warmup.steps, warmup.settled) == (2, True)
    assert (len(timing.samples("backend")), timing.stop_reason) == (3, "time_budget")


@pytest.mark.parametrize(("step_ms", "rounds"), [(50, 40), (1000, 10), (5000, 6)])
def test_the_default_budget_stretches_for_a_slow_step_but_a_given_one_does_not(step_ms, rounds):
    def step(side, n):
        # Every round takes two steps' time, and no two speedups in a row agree.
        return step_ms * (1 + (0.25 if (side == "eager") == (n % 2 == 0) else -0.25))

    timing = Machine(step).time(step_ms)
    assert timing.stop_reason == "time_budget"
    assert len(timing.speedups) == pytest.approx(rounds, rel=0.03)
    assert len(Machine(step).time(step_ms, time_budget_s=0.2).speedups) == 3


def test_a_slow_first_call_does_not_use_up_the_warm_up():
    warmup = Machine(lambda _, n: 10 if n else 5000).warm_up(budget_s=0.5)
    assert (warmup.settled, warmup.step_ms) == (True, 10)
    assert warmup.steps >= 8


def test_a_quiet_machine_stops_early_and_a_noisier_one_later():
    quiet, louder = Machine(noisy(0.005)).time(), Machine(noisy(0.05)).time()
    assert quiet.stop_reason == louder.stop_reason == "converged"
    assert len(quiet.samples("eager")) == 10 < len(louder.samples("eager"))


def test_the_budget_ends_what_will_not_converge():
    machine = Machine(noisy(0.5))
    assert machine.time(time_budget_s=2).stop_reason == "time_budget"
    assert 2 <= machine.now < 2.2


@pytest.mark.parametrize("repeat", [1, 7, 30, 1003])
def test_repeat_fixes_the_count(repeat):
    timing = Machine(lambda *_: 0.5).time(0.5, repeat=repeat, time_budget_s=0.001)
    assert len(timing.samples("eager")) == len(timing.samples("backend")) == repeat
    assert timing.stop_reason == "repeat"


def test_each_round_has_both_sides_in_either_order():
    machine = Machine(lambda *_: 10)
    machine.time(repeat=64)
    rounds = set(zip(machine.order[::2], machine.order[1::2], strict=True))
    assert rounds == {("eager", "backend"), ("backend", "eager")}


def under_load(is_busy):
    """A busy round takes three times as long, and its blocks say that they waited."""

    def busy(block):
        return is_busy((block - 1) // 2)

    machine = Machine(
        lambda *_: 30 if busy(len(machine.order)) else 10,
        contention=lambda block: busy(block) * 0.6,
    )
    return machine


@pytest.mark.parametrize("repeat", [None, 12])
def test_disturbed_rounds_are_taken_again(repeat):
    timing = under_load(lambda number: number % 4 > 0).time(repeat=repeat)
    assert timing.samples("backend") == [10] * (repeat or 10)
    assert timing.doubts(Method(repeat=repeat)) == []


@pytest.mark.parametrize("repeat", [None, 12])
def test_with_too_few_clean_rounds_the_budget_ends_it_and_it_is_in_doubt(repeat):
    machine = under_load(lambda number: number > 1)
    (doubt,) = machine.time(repeat=repeat, time_budget_s=2).doubts(Method(repeat=repeat))
    assert doubt.code == "busy_machine"
    assert 2 <= machine.now < 2.7


@pytest.mark.parametrize(("spread", "repeat", "doubted"), [(0.2, None, 0), (2, None, 1), (2, 9, 0)])
def test_an_interval_far_wider_than_its_target_is_in_doubt(spread, repeat, doubted):
    doubts = Machine(noisy(spread)).time(repeat=repeat).doubts(Method(repeat=repeat))
    assert [doubt.code for doubt in doubts] == ["wide_interval"] * doubted


def test_a_drift_that_begins_after_warm_up_shows():
    assert Machine(lambda _, n: 10 + 0.2 * n).time(repeat=40).drifts
    assert not Machine(noisy(0.1)).time(repeat=40).drifts


def test_the_interval_covers_the_true_speedup_about_as_often_as_it_claims():
    covered = 0
    for seed in range(200):
        timing = Machine(noisy(0.04, seed)).time()
        low, high = around(median(timing.speedups), median_half_width(timing.speedups))
        covered += low <= 1.5 <= high
    assert 0.88 <= covered / 200 < 1


def test_too_few_rounds_give_no_interval():
    assert around(2.0, median_half_width([2, 2.1])) == (None, None)


def test_a_machine_that_changes_speed_moves_neither_the_speedup_nor_its_interval():
    timing = Machine(lambda side, n: (3 if side == "eager" else 2) * (1 + n // 15 % 2)).time()
    assert (timing.stop_reason, len(timing.speedups)) == ("converged", 10)
    assert median(timing.speedups) == 1.5


def test_timed_rounds_show_a_level_that_a_noisy_warm_up_could_not():
    assert Machine(noisy(0.3)).time(repeat=200).is_level
    assert not Machine(lambda side, n: 5 - n / 200).time(repeat=200).is_level


def test_a_machine_that_speeds_up_is_level_but_one_side_that_does_is_not():
    assert Machine(lambda side, n: 10 if n < 10 else 8).time(repeat=20).is_level
    warming = Machine(lambda side, n: 10 if n < 10 or side == "eager" else 8)
    assert not warming.time(repeat=20).is_level
