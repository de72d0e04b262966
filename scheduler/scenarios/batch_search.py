"""The search for a batch size: each size is a whole case of its own, in a fresh process."""

import json
from dataclasses import dataclass
from statistics import median

from benchfleet.scheduler.scenarios.base import Scenario, scenario_for
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded
from benchfleet.schemas.batch_size import BatchSize, resolve_batch_size
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.doubts import Doubt, doubts_on
from benchfleet.schemas.text import headline_of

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
# By luck alone, all of one size's trials beat all of another's once in 70 times.
_CONFIRMING_TRIALS = 4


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

    @property
    def is_in_doubt(self) -> bool:
        return bool(doubts_on("latency_ms", self.attempt.row))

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
            "reason": ended and headline_of(ended),
        }


class BatchSearch(Scenario):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._trials: dict[int, TriedSize] = {}
        # The size that the model has now, and what the best was shown to gain on it.
        self._in_use: int | None = None
        self._gain: float | None = None
        self._card_bytes: int | None = None
        free = [attempt.row.available_memory_bytes, attempt.row.cgroup_memory_bytes]
        self._host_bytes = int(_OF_THE_HOST * min(filter(None, free)))

    def run(self) -> None:
        try:
            largest = self._largest()
            fitting = [one for one in self._in_order() if one.fits and one.size <= largest]
            best = max(one.throughput for one in fitting)
            chosen = next(one for one in fitting if one.throughput >= (1 - NEAR_THE_BEST) * best)
            if self.attempt.method.confirm_gain:
                self._gain = self._shown_gain(chosen)
            self._take_row(chosen)
            self.attempt.row.largest_batch_size = largest
            if busy := [one.size for one in fitting if one.is_in_doubt and one != chosen]:
                self.attempt.doubt(
                    Doubt("doubtful_sizes", f"the sizes {', '.join(map(str, busy))} were suspect")
                )
        finally:
            self.attempt.row.batch_size_trials = json.dumps(self._records())

    def _records(self) -> list[dict[str, object]]:
        records = {one.size: one.record() for one in self._in_order()}
        if size := self._in_use:
            untried = {"batch_size": size, "outcome": "not tried"}
            records[size] = records.get(size, untried) | {"in_use": True, "gain": self._gain}
        return [*records.values()]

    def _largest(self) -> int:
        most = self.attempt.method.max_batch_size
        largest = self._largest_from(first := self._first_that_fits(most), most)
        rules, attempt = self._trials[first].attempt.batch_size_rules, self.attempt
        usual = resolve_batch_size(rules, attempt.setting, attempt.device)
        assert isinstance(usual, BatchSize)
        self._in_use = usual.size
        # If the size in use fits though a smaller one did not, that was no limit.
        if usual.size <= most and self._try(usual.size).fits and usual.size > largest:
            return self._largest_from(usual.size, most)
        return largest

    def _largest_from(self, low: int, most: int) -> int:
        """Doubles until a size does not fit, and then halves the gap."""
        high = None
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

    def _shown_gain(self, best: TriedSize) -> float | None:
        """It takes fresh trials in turn, since the best was chosen partly for its luck."""
        in_use = self._trials.get(self._in_use or 0)
        if not (in_use and in_use.fits) or best.throughput <= in_use.throughput:
            return None
        old, new = list[float](), list[float]()
        for _ in range(_CONFIRMING_TRIALS):
            trials = self._measure(in_use.size), self._measure(best.size)
            old.append(trials[0].throughput)
            new.append(trials[1].throughput)
            if not all(one.fits for one in trials) or min(new) <= max(old):
                return None
        gain = median(new) / median(old) - 1
        return gain if gain > NEAR_THE_BEST else None

    def _try(self, size: int) -> TriedSize:
        """One failure is no limit: something else may have killed the process, or held it up."""
        if size not in self._trials:
            first = self._measure(size)
            self._trials[size] = self._measure(size) if first.ended else first
        return self._trials[size]

    def _measure(self, size: int) -> TriedSize:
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
        if ended and ended.status in ("skipped", "not_run"):
            raise ended
        if part.batch_size_in_doubt and not ended:
            raise CaseEnded("failed", f"the model's inputs do not follow its batch size of {size}")
        return TriedSize(size, part, ended, *(() if ended else self._memory(part)))

    def _memory(self, part: Attempt) -> tuple[int | None, float | None]:
        """Returns the bytes used and their share, of whichever memory is the fuller."""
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
