"""A whole job or a command: its time, its loss, and the memory of all its processes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchfleet.scheduler.child.protocol import Block, Side
from benchfleet.scheduler.scenarios.base import TimedScenario
from benchfleet.scheduler.scenarios.timing.rounds import doubt_of_contention


class Job(TimedScenario):
    _held_on_card = 0

    def run(self) -> None:
        attempt, row = self.attempt, self.row
        is_command = attempt.model.loader == "command"
        # Setting up is part of its time.
        with attempt.alone(), self.started():
            for number in range(1, self._epochs + 1):
                attempt.enter("the command" if is_command else f"epoch {number}")
                self.time("backend", 1)
            self.finish()
        attempt.doubt(*doubt_of_contention(row.contention))
        epoch_s = [block.samples_ms[0] / 1000 for block in self.timed]
        row.total_s = total_s = (row.load_s or 0) + sum(epoch_s)
        # What `gate` and `history` judge, and what upstream's release summary holds.
        row.latency_ms = total_s * 1000
        if not is_command:
            row.epochs, row.epoch_s = self._epochs, epoch_s

    @contextmanager
    def started(self, cache: Path | None = None, **spec: Any) -> Iterator[None]:
        self.attempt.supervision.samples_while_timing = True
        with ExitStack() as held:
            with self._counting_card_memory():
                held.enter_context(super().started(cache, **spec))
            yield

    def prepare_turns(self) -> tuple[int, int | None]:
        return 1, self._epochs

    def time(self, side: Side, steps: int) -> Block:
        with self._counting_card_memory():
            block = super().time(side, steps)
        self.row.final_loss = block.loss
        return block

    def read_card(self) -> None:
        """A job may start any number of processes, and the card is idle between its epochs."""

    def finish(self) -> None:
        self.attempt.fill(self.process.commands.observe())
        super().finish()
        on_cpu, row = self.attempt.device.type == "cpu", self.row
        peak_rss = self.attempt.supervision.memory.peak_rss
        row.peak_memory_bytes = peak_rss if on_cpu else row.peak_gpu_memory_bytes

    @property
    def _epochs(self) -> int:
        return 1 if self.attempt.model.loader == "command" else self.attempt.method.epochs

    @contextmanager
    def _counting_card_memory(self) -> Iterator[None]:
        """Nothing else runs on the card meanwhile, so whatever it gains is held by the job."""
        monitor, row = self.attempt.monitor, self.row
        if monitor is None or (before := monitor.used_bytes()) is None:
            yield
            return
        others = before - self._held_on_card

        def sample() -> None:
            self._held_on_card = (monitor.used_bytes() or before) - others
            row.peak_gpu_memory_bytes = max(row.peak_gpu_memory_bytes or 0, self._held_on_card)

        self.attempt.supervision.on_sample = sample
        yield
        sample()
        self.attempt.supervision.on_sample = lambda: None
