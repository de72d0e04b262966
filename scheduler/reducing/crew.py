"""The workers that `reduce` gives its errands to, and the time that it has."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from benchfleet.scheduler.driver.event_loop import Progress
from benchfleet.scheduler.driver.pool import WorkerPool
from benchfleet.scheduler.executors.base import Lost
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.messages import Assignment, Outcome, Ready, TimeShare
from benchfleet.schemas.errors import IncompleteError

T = TypeVar("T")


class CutShort(Exception):
    """The budget is spent, or the user has interrupted."""


@dataclass
class Crew:
    pool: WorkerPool
    idle: list[str]
    assignment: Assignment
    progress: Progress
    interrupted: Callable[[], bool]
    # By `time.monotonic`. No errand goes on past it.
    deadline: float = math.inf
    errands: int = 0

    def do(self, doing: str, errand: Callable[[Attempt], T]) -> T:
        return self.do_all(doing, [errand])[0]

    def do_all(self, doing: str, errands: Sequence[Callable[[Attempt], T]]) -> list[T]:
        """Runs them side by side. One whose worker is lost is given out once more."""
        waiting, under_way = [*range(len(errands))], dict[str, int]()
        answers: dict[int, Any] = {}
        while self._has_time() and (waiting or under_way):
            if self.pool.exhausted:
                raise IncompleteError(f"no worker is left: {self.pool.last_trouble}")
            while waiting and self.idle:
                under_way[worker := self.idle.pop()] = number = waiting.pop(0)
                self._give(worker, doing, errands[number])
            match self.pool.next_event():
                case worker, Ready():
                    self.idle.append(worker)
                case worker, (Outcome() | Lost()) as event:
                    self.progress.working(worker, None)
                    self.idle = [one for one in self.idle if one != worker]
                    self.idle += [worker] * isinstance(event, Outcome)
                    if (done := under_way.pop(worker, None)) is None:
                        continue
                    is_lost = isinstance(event, Lost) or event.infrastructure_fault
                    waiting += [done] * (is_lost and done not in answers)
                    answers[done] = event
        # An errand that was ended at the deadline would look like one that found nothing.
        if not self._has_time():
            raise CutShort
        return [self._answer(doing, answers[number]) for number in range(len(errands))]

    def _has_time(self) -> bool:
        return not self.interrupted() and time.monotonic() < self.deadline

    def _give(self, worker: str, doing: str, errand: Callable[[Attempt], object]) -> None:
        left_s, self.errands = self.deadline - time.monotonic(), self.errands + 1
        limited = partial(_within, left_s, errand)
        self.progress.working(worker, doing)
        self.pool.run(
            worker, replace(self.assignment, time_share=TimeShare(left_s, left_s), errand=limited)
        )

    def _answer(self, doing: str, event: Outcome | Lost) -> Any:
        if isinstance(event, Outcome) and event.row.status == "ok":
            return event.answer
        cause = event.cause if isinstance(event, Lost) else event.row.reason
        raise IncompleteError(f"while {doing}: {cause}")


def _within(limit_s: float, errand: Callable[[Attempt], T], attempt: Attempt) -> T:
    attempt.supervision.timeout_s = min(attempt.supervision.timeout_s, limit_s)
    return errand(attempt)
