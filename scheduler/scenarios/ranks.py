"""A performance case on several devices: as on one, and then where the ranks' time goes."""

import math
from collections.abc import Sequence
from statistics import median

from benchfleet.scheduler.child.protocol import Block, Side, WatchedRank
from benchfleet.scheduler.scenarios.performance import Performance
from benchfleet.scheduler.scenarios.timing.rounds import Timing
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.ranks.processes import RankProcesses
from benchfleet.schemas.doubts import Doubt

_WATCH_MS = 500
_FEWEST_WATCHED, _MOST_WATCHED = 5, 15
# A rank lags if, in nearly every step, it works this much longer than the middle of the others.
_LAG_SHARE, _LAG_MS, _NEARLY_EVERY = 0.2, 1.0, 0.8


class Ranks(Performance):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._of_backend: list[Block] = []
        self._batches = 1

    def time(self, side: Side, steps: int) -> Block:
        block = super().time(side, steps)
        self._of_backend += [block] * (side == "backend")
        return block

    def read_card(self) -> None:
        if self.attempt.monitor and (links := self.attempt.setup.links):
            every = range(len(links.places))
            self._readings += filter(None, links.ask_each(every, "read_card", self.own_processes))

    def finish(self) -> None:
        assert isinstance(self.process, RankProcesses)
        self.attempt.enter("watching collectives")
        step_ms = median(x for block in self._of_backend for x in block.samples_ms)
        steps = max(_FEWEST_WATCHED, min(_MOST_WATCHED, math.ceil(_WATCH_MS / step_ms)))
        self._note_collectives(self.process.commands.watch(steps))
        self._note_ranks(self._of_backend)
        super().finish()

    def _note_collectives(self, watched: list[WatchedRank]) -> None:
        row, setting = self.row, self.attempt.setting
        self._batches = len({one.batch_id for one in watched})
        if not all(one.step_ms for one in watched):
            self.attempt.doubt(Doubt("unguarded", "the ranks were not seen to work together"))
            return
        # The others' also holds their wait for this one.
        row.collective_ms = median(map(min, zip(*(x.collective_ms for x in watched), strict=True)))
        if lag := lagging(watched):
            row.lagging_rank, longer_ms = lag
            self.attempt.doubt(
                Doubt(
                    "lagging_rank",
                    f"rank {lag[0]} lags: it works {longer_ms:.3g} ms longer in a step",
                )
            )
        names = " ".join(name for one in watched for name in one.collectives)
        trains, replicates = setting.mode == "training", setting.parallel == "ddp"
        if len(watched) > 1 and not names and (trains or not replicates):
            self.attempt.doubt(
                Doubt("no_collective", "the ranks did not work together: a step had no collective")
            )
        elif self._batches > 1 and trains and "reduce" not in names:
            self.attempt.doubt(
                Doubt(
                    "unshared_gradients",
                    "the ranks did not share gradients: a step reduced nothing",
                )
            )

    def _note_ranks(self, blocks: Sequence[Block]) -> None:
        by_rank = zip(*(block.rank_samples_ms for block in blocks), strict=True)
        self.row.rank_latency_ms = [median(x for some in own for x in some) for own in by_rank]

    def _note_figures(self, timing: Timing, settled: bool) -> None:
        super()._note_figures(timing, settled)
        row = self.row
        self._note_ranks([one["backend"] for one in timing.rounds])
        row.throughput_per_s = row.throughput_per_s and row.throughput_per_s * self._batches
        row.tokens_per_s = row.tokens_per_s and row.tokens_per_s * self._batches
        if row.world_size != 1:
            # It would be that of rank 0's card alone.
            row.gpu_energy_per_step_j = None


def lagging(watched: Sequence[WatchedRank]) -> tuple[int, float] | None:
    """Returns the rank that works longest, and by how much, if the others wait for it."""
    working = [
        [step - waited for step, waited in zip(one.step_ms, one.collective_ms, strict=True)]
        for one in watched
    ]
    rank = max(range(len(working)), key=lambda k: median(working[k]))
    if not (others := working[:rank] + working[rank + 1 :]):
        return None
    usual = [*map(median, zip(*others, strict=True))]
    longer = [own - one for own, one in zip(working[rank], usual, strict=True)]
    least_ms = max(_LAG_MS, _LAG_SHARE * median(watched[rank].step_ms))
    lags = sum(ms > least_ms for ms in longer) >= _NEARLY_EVERY * len(longer)
    return (rank, median(longer)) if lags else None
