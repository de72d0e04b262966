"""A worker's cases, when it has several lanes: when each may start, and which is tried again."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.lanes.turns import Lane, Lanes
from benchfleet.scheduler.worker.messages import Assignment, Outcome
from benchfleet.scheduler.worker.outbox import OWN_WORK_S
from benchfleet.scheduler.worker.setup import Setup

# A case starts beside others only if this share of the memory is free, and as much as any has used.
_LEAST_FREE = 0.25


class LaneSetups:
    """Making one starts the other lanes' parents, so that they import while the first does."""

    def __init__(self, setup: Setup, turn: Callable[[], AbstractContextManager[object]]) -> None:
        self._setup, outbox = setup, setup.outbox
        self._lanes = Lanes(setup.config.method.lanes, setup.cores, turn, self._has_room)
        self.other_parents = [
            setup.parents.sharing_the_toolchain(partial(outbox.expect, lane=lane.number))
            for lane in self._lanes.lanes[1:]
        ]
        self._parents = [setup.parents, *self.other_parents]
        for parents in self._parents:
            parents.start(setup.probed_runtime)
        self._most_on_host = self._most_on_card = 0

    def run(self, assignment: Assignment, attempt: Callable[[Setup], Outcome]) -> Outcome:
        lane = self._lanes.lanes[assignment.lane]
        outcome = self._run(lane, attempt)
        row = outcome.row
        # On a card that is nearly full, libraries fail in words of every kind.
        crowded = ("oom", "failed") if self._setup.placement.gpu else ("oom",)
        if not (lane.was_shared and (row.status in crowded or outcome.infrastructure_fault)):
            return outcome
        self._setup.outbox.notice(f"{row.model} is tried again alone: {row.status} beside others")
        again = self._run(lane, attempt, with_no_other=True)
        return replace(again, log=f"==== beside other cases\n{row.reason}\n==== alone\n{again.log}")

    def _run(
        self, lane: Lane, attempt: Callable[[Setup], Outcome], with_no_other: bool = False
    ) -> Outcome:
        outbox, parents = self._setup.outbox, self._parents[lane.number]
        with self._lanes.admitted(lane, with_no_other):
            parents.use, lane.on_stop = lane, partial(outbox.postpone, lane=lane.number)
            outbox.expect(OWN_WORK_S, lane.number)
            try:
                outcome = attempt(self._setup.with_parents(parents))
            finally:
                outbox.expect(math.inf, lane.number)
            row = outcome.row
            on_card = max(row.peak_memory_bytes or 0, row.eager_peak_memory_bytes or 0)
            self._most_on_host = max(self._most_on_host, row.peak_pss_bytes or 0)
            self._most_on_card = max(self._most_on_card, on_card)
        return outcome

    def _has_room(self) -> bool:
        on_card = self._setup.monitor.memory() if self._setup.monitor else None
        memories = [(machine.memory(), self._most_on_host), (on_card, self._most_on_card)]
        return all(
            known[0] >= max(most, _LEAST_FREE * known[1]) for known, most in memories if known
        )
