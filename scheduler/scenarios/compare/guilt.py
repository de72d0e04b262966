"""A comparison that goes on, under `--explain`, to find the package at fault."""

import math
from contextlib import suppress

from benchfleet.scheduler.builds.blame import Blame
from benchfleet.scheduler.builds.environments import Installed
from benchfleet.scheduler.scenarios.compare import sequential
from benchfleet.scheduler.scenarios.compare.pair import ArmEnded
from benchfleet.scheduler.scenarios.compare.scenario import BASELINE, CANDIDATE, Pairs, under
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.evidence import Cause, decode_causes, encode_causes
from benchfleet.schemas.text import headline_of

# A trial only has to tell the known change from none, which takes fewer pairs than finding it did.
_FEWEST_PAIRS, _MOST_PAIRS = 3, 15


class _BudgetSpent(Exception):
    pass


class Compare(Pairs):
    def run(self) -> None:
        try:
            super().run()
        except CaseEnded:
            self._blame_a_package()
            raise
        self._blame_a_package()

    def _blame_a_package(self) -> None:
        row, outbox = self.attempt.row, self.attempt.setup.outbox
        if not (self._rules.explain and row.verdict in ("regressed", "broken", "differs")):
            return
        old, new = (self._part(side).runtime.python for side in (BASELINE, CANDIDATE))
        if old == new:
            return
        asked = [name for arm in self._arms for name in arm.named_packages]
        try:
            outbox.expect(math.inf)
            blame = Blame(Installed.of(old), Installed.of(new), self._is_bad, self._tell, asked)
            cause = blame.cause(self._only_packages_differ())
        except (_BudgetSpent, UserError, OSError) as error:
            cause = Cause("unknown", "no package is blamed", detail=headline_of(error))
        if cause:
            others = decode_causes(row.causes)
            ranked = [cause, *others] if cause.cause == "environment" else [*others, cause]
            row.causes = encode_causes(ranked)

    def _only_packages_differ(self) -> bool:
        old, new = (
            under(arm, "").model_dump(include={"setting", "method", "tree"}) for arm in self._arms
        )
        zoos = {self._part(side).model.zoo for side in (BASELINE, CANDIDATE)}
        return old == new and len(zoos) == 1

    def _is_bad(self, python: str) -> bool | None:
        if self._time_left_s() <= 0:
            raise _BudgetSpent("the budget was spent before one was found: give a larger --budget")
        whole = Attempt(self.attempt.setup, self.attempt.assignment)
        whole.supervision.started, whole.so_far = (
            self.attempt.supervision.started,
            self.attempt.so_far,
        )
        trial = Compare(whole, (self._arms[BASELINE], under(self._arms[CANDIDATE], python)))
        try:
            with suppress(ArmEnded, CaseEnded, InfrastructureFault), trial._folders:
                return trial._shows_the_fault_of(self)
            return None
        finally:
            whole.setup.parents.forget(python)
            whole.setup.outbox.expect(math.inf)

    def _shows_the_fault_of(self, original: "Compare") -> bool | None:
        if original.attempt.row.verdict == "broken":
            if (failure := self._alone(self._arm(CANDIDATE, 0))) is None:
                return False
            # A mix may be broken in a way of its own.
            seen, known = failure.ended.failure, original._failure
            return (known and (seen.code, seen.subject) == (known.code, known.subject)) or None
        if original.attempt.row.verdict == "differs":
            answers = self._check_answers()
            return None if answers.unchecked else bool(answers.difference)
        metric, ratio = original._evidence.worst_change()
        halfway = math.sqrt(ratio)
        while self._evidence.pairs < _MOST_PAIRS and self._time_left_s() > 0:
            self._apart = original._apart
            self._run_pair(self._next_pair())
            found = sequential.estimate(self._evidence.ratios_of(metric))
            is_clear = found.low and found.high and not found.low < halfway < found.high
            if is_clear and self._evidence.pairs >= _FEWEST_PAIRS:
                return found.ratio > halfway
        return None
