"""One use of `reduce`, from a stored row to what is known at the end, however that comes."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller

from benchfleet.scheduler.reducing import guilt
from benchfleet.scheduler.reducing.crew import Crew, CutShort
from benchfleet.scheduler.reducing.faults import FaultSearch
from benchfleet.scheduler.reducing.search import Shown
from benchfleet.scheduler.reducing.slowdowns import SlowdownSearch
from benchfleet.scheduler.scenarios.reducing import comparing, model
from benchfleet.schemas.errors import IncompleteError
from benchfleet.schemas.evidence import Cause, decode_causes
from benchfleet.schemas.reduction import Tried
from benchfleet.schemas.row import Row

# The rest of a budget is for running the script, and for finding the guilty pass.
_SHARE_FOR_THE_SEARCH = 0.7
_MOST_RUNS_ALONE = 4


@dataclass
class Reducing:
    """Its fields are filled as it goes, so that an end at any point leaves all that was found."""

    row: Row
    # That of a wrong answer, or else of a comparison.
    tolerance: float | None
    search: FaultSearch | SlowdownSearch | None = None
    # The smallest script that also shows the fault on its own, and what it printed.
    offered: Shown | None = None
    printed: str | None = None
    ablation: dict[str, Tried] = field(default_factory=dict)
    causes: list[Cause] = field(default_factory=list)
    sought_the_cause: bool = False
    # What there was no time for.
    left_undone: list[str] = field(default_factory=list)

    @property
    def best(self) -> Shown | None:
        return self.offered or (
            self.search.shown[-1] if self.search and self.search.shown else None
        )

    @property
    def parts_of_the_user(self) -> list[str]:
        """Names the user's classes and functions whose source is in the best script."""
        parts = self.search.parts(self.best.draft) if self.search and self.best else []
        found = (
            re.findall(r"^(?:class|def) (?!make_|bare)(\w+)", one.blocks[0], re.M) for one in parts
        )
        return sorted({name for names in found for name in names})

    def run(self, crew: Crew, script_only: bool) -> None:
        """Raises CutShort only if the user interrupts, or if no script has shown the fault yet."""
        deadline, search = crew.deadline, self._begin(crew)
        crew.deadline = time.monotonic() + _SHARE_FOR_THE_SEARCH * (deadline - time.monotonic())
        with self._if_there_is_time(crew, "the search for a smaller script"):
            search.shrink(with_sizes=isinstance(search, FaultSearch))
        # A script that was never run is worth nothing, so this may go past the budget.
        crew.deadline = math.inf
        for shown in _ever_further_back(search.shown):
            if printed := search.run_alone(shown):
                self.offered, self.printed = shown, printed
                break
            crew.progress.say("on its own that script does not show it, so a larger one is tried")
        crew.deadline = deadline
        if self.offered and isinstance(search, FaultSearch):
            draft = self.offered.draft
            with self._if_there_is_time(crew, "the ablation"):
                others = [one for one in search.stages if one != search.stage]
                self.ablation = dict(zip(others, search.try_each(draft, others), strict=True))
            if script_only:
                return
            with self._if_there_is_time(crew, "the search for the guilty pass"):
                self.causes += filter(None, [guilt.guilty_pass(search, draft)])
            with self._if_there_is_time(crew, "the search for a setting that avoids it"):
                self.causes += filter(None, [guilt.avoiding_setting(search, draft)])
            self.sought_the_cause = not self.left_undone

    @contextmanager
    def _if_there_is_time(self, crew: Crew, work: str) -> Iterator[None]:
        crew.progress.say(f"starting {work}")
        self.left_undone.append(work)
        try:
            yield
            self.left_undone.pop()
        except CutShort:
            if crew.interrupted():
                raise

    def _begin(self, crew: Crew) -> FaultSearch | SlowdownSearch:
        for search in self._searches(crew):
            self.search = search
            if search.begin():
                return search
        assert self.search
        what = "slowdown" if self.row.verdict == "regressed" else "fault"
        why = self.search.unusable and f" One script did not run: {self.search.unusable}."
        raise IncompleteError(
            f"neither the operators of {self.row.model} nor its source show the {what} in a script "
            "of their own. It may be gone, or need the model's very weights, data or packages."
            f"{why or ''} `benchfleet repro` writes a script that uses the model's folder"
        )

    def _searches(self, crew: Crew) -> Iterator[FaultSearch | SlowdownSearch]:
        def recorded(side: int, command: str = "record", *args: object) -> model.Recorded:
            errand = partial(model.record, side, methodcaller(command, *args))
            return crew.do("running the model in eager", errand)

        row = self.row
        if row.verdict == "regressed":
            assert self.tolerance
            if not _timed_causes(row):
                crew.progress.say("that comparison had no --explain, so it is made again with it")
                row = crew.do("finding the cause", comparing.explained)
                if row.verdict != "regressed":
                    raise IncompleteError(f"compared again, {row.model} is {row.verdict}")
            self.causes = _timed_causes(row)[:1]
            blamed = next(iter(self.causes), Cause("unknown", "unexplained"))
            yield SlowdownSearch(crew, [recorded(0), recorded(1)], row, blamed, self.tolerance)
            return
        arm = recorded(-1)
        # The optimizer is what --compile-step adds, and so is tried first: on one weight, then all.
        for subject in (row.failure_subject or "", None) if arm.spec.compile_step else ():
            update = recorded(-1, "record_update", subject)
            yield FaultSearch(crew, update, row, self.tolerance, is_update=True)
        yield FaultSearch(crew, arm, row, self.tolerance, is_update=False)


def _timed_causes(row: Row) -> list[Cause]:
    return [one for one in decode_causes(row.causes) if one.share is not None]


def _ever_further_back(shown: list[Shown]) -> list[Shown]:
    """Returns the last, then ones before it at growing distances, and at the end the first."""
    numbers = [max(0, len(shown) - 2**k) for k in range(_MOST_RUNS_ALONE - 1)]
    return [shown[number] for number in dict.fromkeys([*numbers, 0])]
