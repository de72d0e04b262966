"""One replicate: a baseline and a candidate process, each with its memory laid out anew."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

from benchfleet.scheduler.child.protocol import Part
from benchfleet.scheduler.scenarios.base import TimedScenario, scenario_for
from benchfleet.scheduler.scenarios.compare.turns import MIN_ROUNDS, take_turns
from benchfleet.scheduler.scenarios.timing.rounds import MIN_ROUNDS_OVER_BUDGET
from benchfleet.scheduler.scenarios.timing.stalls import mean_of, own_samples
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded

DEFAULT_BUDGET_S = 10


class ArmEnded(Exception):
    def __init__(self, arm: "ArmProcess", ended: CaseEnded) -> None:
        super().__init__(str(ended))
        self.arm, self.ended = arm, ended


class ArmProcess:
    """One arm's process, and what was measured in it. Between its turns it is frozen."""

    def __init__(self, attempt: Attempt, side: int, cache: Path | None = None) -> None:
        scenario = scenario_for(attempt)
        assert isinstance(scenario, TimedScenario)
        self.scenario, self.attempt, self.side, self._cache = scenario, attempt, side, cache
        # For timing a whole pair.
        self.budget_s = attempt.method.time_budget_s or DEFAULT_BUDGET_S
        self.wanted_at = time.monotonic()

    @property
    def samples_ms(self) -> list[float]:
        return [sample for block in self.scenario.timed for sample in block.samples_ms]

    @contextmanager
    def started(self) -> Iterator[None]:
        with ExitStack() as held:
            with self._blamed():
                held.enter_context(self.scenario.started(self._cache))
                self.steps, self.rounds = self.scenario.prepare_turns()
                self.scenario.process.note_descendants()
                self.scenario.process.freeze()
                self.attempt.enter("timing")
            yield

    def time_steps(self, steps: int) -> list[float]:
        with self._turn():
            return self.scenario.time("backend", steps).samples_ms

    def attribute(self, steps: int, mean: bool) -> dict[Part, float]:
        with self._turn():
            return dict(self.scenario.process.commands.attribute(steps, mean))

    def finish(self) -> None:
        with self._turn():
            self.scenario.finish()
        self.attempt.row.latency_ms = median(self.samples_ms)
        self.attempt.row.mean_latency_ms = mean_of(own_samples(self.scenario.timed))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self.scenario.process.thaw()
        with self._blamed():
            yield
        self.scenario.process.freeze()

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except CaseEnded as ended:
            raise ArmEnded(self, ended) from ended


def in_turns(arms: Sequence[ArmProcess], at_least: tuple[int, float]) -> float:
    """Returns the candidate's time over the baseline's. Raises ArmEnded."""
    # Whichever starts first gets other memory, so that is left to chance too.
    first, second = random.sample(arms, 2)
    with first.started():
        first.scenario.own_processes = second.scenario.own_processes = 2
        with second.started():
            sides, steps = [arm.time_steps for arm in arms], min(arm.steps for arm in arms)
            setup_s = time.monotonic() - first.wanted_at
            rounds, clock = arms[0].rounds, time.monotonic
            ratio = take_turns(sides, steps, first.budget_s, setup_s, rounds, clock, at_least).ratio
            for arm in arms:
                arm.finish()
    return ratio


def one_after_the_other(arms: Sequence[ArmProcess], at_least: tuple[int, float]) -> float:
    """This is for arms that do not fit on the device together. It is far noisier."""
    for arm in random.sample(arms, 2):
        alone(arm, at_least)
    baseline, candidate = (median(arm.samples_ms) for arm in arms)
    return candidate / baseline


def alone(arm: ArmProcess, at_least: tuple[int, float] = (0, 0)) -> None:
    with arm.started():
        for done in range(1, arm.rounds + 1) if arm.rounds else count(1):
            arm.time_steps(arm.steps)
            # It has half of the pair's time.
            spent_s = 2 * sum(arm.samples_ms) / 1000
            if arm.rounds or (done * arm.steps < at_least[0] and spent_s < at_least[1]):
                continue
            if done >= (MIN_ROUNDS_OVER_BUDGET if spent_s > arm.budget_s else MIN_ROUNDS):
                break
        arm.finish()
