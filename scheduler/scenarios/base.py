"""What every scenario shares, and which one a case gets."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchfleet.scheduler.child.protocol import Block, Side
from benchfleet.scheduler.scenarios.timing.rounds import contention_of
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.host.gpu_monitor import Reading, gpu_state
from benchfleet.scheduler.worker.process.case_process import AnyProcess
from benchfleet.schemas.doubts import Doubt


class Scenario(ABC):
    process: AnyProcess

    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.row = attempt, attempt.row

    @abstractmethod
    def run(self) -> None:
        """Fills the row. Raises CaseEnded for any status but `ok`."""

    @contextmanager
    def started(self, cache: Path | None = None, **spec: Any) -> Iterator[None]:
        """Gives it a `process`, with the model loaded."""
        with self.attempt.loaded(cache, **spec) as self.process:
            yield

    def finish(self) -> None:
        """Notes what every case records once its model has run."""
        attempt = self.attempt
        if attempt.setting.input_set and attempt.model.metadata.workload != "job":
            attempt.enter("counting")
            found = self.row.detections = self.process.commands.count_detections()
            if (declared := attempt.input_set.detections) not in (None, found):
                instead = "has no count()" if found is None else f"found {found}"
                attempt.doubt(
                    Doubt(
                        "other_detections",
                        f"the input set declares {declared} detections, but the model {instead}",
                    )
                )
        attempt.keep_evidence(self.process)
        self.process.sample_memory()


class TimedScenario(Scenario):
    """`run`, `compare` and the pytest front end differ only in who asks for the next block."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        # Ours on the card: two, while the arms of a comparison take turns.
        self.own_processes = 1
        self.timed: list[Block] = []
        self._readings: list[Reading] = []

    @abstractmethod
    def prepare_turns(self) -> tuple[int, int | None]:
        """Returns the steps in a comparison's turn, and the number of rounds if it is fixed."""

    def time(self, side: Side, steps: int) -> Block:
        self.timed.append(block := self.process.commands.time_block(side, steps))
        self.read_card()
        return block

    def read_card(self) -> None:
        if self.attempt.monitor:
            ours = max(self.own_processes, self.attempt.use.processes_on_device)
            self._readings.append(self.attempt.monitor.read(ours))

    def finish(self) -> None:
        self.row.contention = contention_of(self.timed)
        if self._readings:
            self.attempt.fill(gpu_state(self._readings))
        super().finish()


def scenario_for(attempt: Attempt) -> Scenario:
    """In a comparison this serves one arm. Most are named after the setting's kind."""
    setting = attempt.setting
    if attempt.model.metadata.workload == "job":
        return _named("job", attempt)
    if setting.kind == "performance" and setting.parallel:
        return _named("ranks", attempt)
    return _named(setting.kind, attempt)


def run_case(attempt: Attempt) -> None:
    if attempt.setup.config.comparison:
        _named("compare", attempt).run()
    elif attempt.setting.batch_search:
        _named("batch_search", attempt).run()
    else:
        scenario_for(attempt).run()


def _named(name: str, attempt: Attempt) -> Scenario:
    module = importlib.import_module(f".{name}", __package__)
    scenario: Scenario = getattr(module, name.title().replace("_", ""))(attempt)
    return scenario
