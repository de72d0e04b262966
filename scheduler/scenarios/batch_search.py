"""The search for a batch size: each size is a whole case of its own, in a fresh process."""

import json
from dataclasses import dataclass

from benchfleet.scheduler.scenarios.base import Scenario, scenario_for
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.process.channel import CaseEnded
from benchfleet.schemas.comparison import Arm

# What a size may use of the memory: another driver, torch or neighbour will want the rest.
MOST_OF_MEMORY = 0.9
# Of its free memory, where no limit is given.
_OF_THE_HOST = 0.5
NEAR_THE_BEST = 0.05
# The largest size is found to within this share of itself.
_PRECISION = 1 / 16
# Some models cannot take the smallest sizes, as a batch norm cannot train on one sample.
_LAST_SIZE_TO_BEGIN_AT = 16
_TOO_LARGE = ("oom", "timeout")


@dataclass(frozen=True)
class TriedSize:
    size: int
    attempt: Attempt
    ended: CaseEnded | None
    memory_bytes: int | None = None
    memory_share: float | None = None

    @property
    def fits(self) -> bool:
        return not self.ended and (self.memory_share or 0) <= MOST_OF_MEMORY

    @property
    def throughput(self) -> float:
        return self.attempt.row.throughput_per_s or 0

    def record(self) -> dict[str, object]:
        row, ended = self.attempt.row, self.ended
        return {
            "batch_size": self.size,
            "outcome": ended.status if ended else "fits" if self.fits else "no headroom",
            "latency_ms": row.latency_ms,
            "throughput_per_s": row.throughput_per_s,
            "memory_bytes": self.memory_bytes,
            "memory_share": self.memory_share,
            "suspect": row.suspect,
            "reason": ended and str(ended).partition("\n")[0],
        }


class BatchSearch(Scenario):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._trials: dict[int, TriedSize] = {}
        self._card_bytes: int | None = None
        free = [attempt.row.available_memory_bytes, attempt.row.cgroup_memory_bytes]
        self._host_bytes = int(_OF_THE_HOST * min(filter(None, free)))

    def run(self) -> None:
        if self.attempt.model.metadata.workload != "step":
            raise CaseEnded("skipped", "only a model's step has a batch size to search for")
        try:
            largest = self._largest()
            fitting = [one for one in self._in_order() if one.fits and one.size <= largest]
            best = max(one.throughput for one in fitting)
            chosen = next(one for one in fitting if one.throughput >= (1 - NEAR_THE_BEST) * best)
            self._take_row(chosen)
            self.attempt.row.largest_batch_size = largest
            if busy := [one.size for one in fitting if one.attempt.row.suspect and one != chosen]:
                self.attempt.doubt(f"the sizes {', '.join(map(str, busy))} were suspect")
        finally:
            records = [one.record() for one in self._in_order()]
            self.attempt.row.batch_size_trials = json.dumps(records)

    def _largest(self) -> int:
        """Doubles until a size does not fit, and then halves the gap."""
        most = self.attempt.method.max_batch_size
        low, high = self._first_that_fits(most), None
        while high is None and low < most:
            size = min(2 * low, most)
            low, high = (size, None) if self._try(size).fits else (low, size)
        while high is not None and high - low > max(1, low * _PRECISION):
            size = (low + high) // 2
            low, high = (size, high) if self._try(size).fits else (low, size)
        return low

    def _first_that_fits(self, most: int) -> int:
        size = 1
        while not (trial := self._try(size)).fits:
            too_large = not trial.ended or trial.ended.status in _TOO_LARGE
            if too_large or (size := 2 * size) > min(most, _LAST_SIZE_TO_BEGIN_AT):
                self._take_row(trial)
                used = f"it uses {trial.memory_share or 0:.0%} of the memory"
                raise trial.ended or CaseEnded(
                    "oom", f"batch size {trial.size} has no headroom: {used}"
                )
        return size

    def _try(self, size: int) -> TriedSize:
        whole, name = self.attempt, f"batch size {size}"
        part = Attempt(whole.setup, whole.assignment, Arm(setting={"batch_size": size}), name)
        memory, ended = part.supervision.memory, None
        # With no limit, the search would end only when the kernel killed something.
        memory.limit_bytes = memory.limit_bytes or self._host_bytes
        try:
            scenario_for(part).run()
        except CaseEnded as failure:
            ended = failure
        if text := part.supervision.log.text():
            whole.supervision.log.add(f"==== {name}\n{text}\n".encode())
        if ended and ended.status == "skipped":
            raise ended
        if part.batch_size_in_doubt and not ended:
            raise CaseEnded("failed", f"the model's inputs do not follow its batch size of {size}")
        self._trials[size] = TriedSize(size, part, ended, *(() if ended else self._memory(part)))
        return self._trials[size]

    def _memory(self, part: Attempt) -> tuple[int | None, float | None]:
        """The bytes used and their share, of whichever memory is the fuller."""
        host, row = part.supervision.memory, part.row
        if part.device.type != "cpu" and self._card_bytes is None:
            with part.setup.parents.process(part.runtime, part.supervision) as process:
                self._card_bytes = process.commands.card_memory(part.device.type)
        on_card = max(row.peak_memory_bytes or 0, row.eager_peak_memory_bytes or 0)
        uses = (host.peak_pss or host.peak_rss, host.limit_bytes), (on_card, self._card_bytes)
        known = [(used, used / there_is) for used, there_is in uses if used and there_is]
        return max(known, key=lambda use: use[1], default=(None, None))

    def _in_order(self) -> list[TriedSize]:
        return [self._trials[size] for size in sorted(self._trials)]

    def _take_row(self, trial: TriedSize) -> None:
        whole, part = self.attempt, trial.attempt
        part.row.started_at = whole.row.started_at
        whole.row, whole.last_part, whole.trace = part.row, part, part.trace
        whole.keep_files_of(part, f"batch_size_{trial.size}")
