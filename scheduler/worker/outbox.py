"""What a worker has to tell the driver between results."""

import math
import threading
from dataclasses import replace

from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.messages import Update
from benchfleet.schemas.masking import mask

HEARTBEAT_S = 5.0
# For what a worker does between its waits for processes, such as unpacking a zoo.
OWN_WORK_S = 120
_GRACE_S = 5.0


class Outbox:
    """Holds each lane's latest state, and each notice once, so a slow driver builds no backlog."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._last = Update()
        # By lane, longest waiting first.
        self._unsent: dict[int, Update] = {}
        self._latest: dict[int, Update] = {}
        self._notices: list[str] = []
        self._notices_sent = 0
        self._due_at: dict[int, float] = {}

    def report(self, state: Update) -> None:
        with self._changed:
            if state != self._latest.get(state.lane):
                unsent = self._unsent.get(state.lane, state)
                so_far = state.so_far or (
                    unsent.so_far if unsent.case_id == state.case_id else None
                )
                self._latest[state.lane] = state
                self._unsent[state.lane] = replace(state, so_far=so_far)
                self._changed.notify()

    def notice(self, message: str) -> None:
        with self._changed:
            if (message := type(message)(mask(message))) not in self._notices:
                self._notices.append(message)
                self._changed.notify()

    def expect(self, seconds: float, lane: int = 0) -> None:
        """If the worker's next wait takes longer than this, it is stuck and falls silent."""
        self._due_at[lane] = clock.now() + seconds + _GRACE_S

    def postpone(self, seconds: float, lane: int) -> None:
        self._due_at[lane] = self._due_at.get(lane, math.inf) + seconds

    def take(self, pause_s: float = 0) -> Update:
        """Waits until there is something new, or it is time to show that the worker is well.

        A new phase or new output is held back for `pause_s`.
        """
        with self._changed:
            self._changed.wait_for(self._has_urgent_news, pause_s)
            while not self._changed.wait_for(self._has_news, HEARTBEAT_S - pause_s):
                # A lane that is stopped is covered by the one that is being timed.
                waits = filter(math.isfinite, [*self._due_at.values()])
                if clock.now() < max(waits, default=math.inf):
                    break
            state = self._unsent.pop(next(iter(self._unsent))) if self._unsent else self._last
            self._last = replace(state, so_far=None)
            notices = tuple(self._notices[self._notices_sent :])
            self._notices_sent = len(self._notices)
            return replace(state, notices=notices)

    def _has_urgent_news(self) -> bool:
        settled = any(state.outcome or state.so_far for state in self._unsent.values())
        return settled or len(self._notices) > self._notices_sent

    def _has_news(self) -> bool:
        return bool(self._unsent) or len(self._notices) > self._notices_sent
