"""Runs pairs until there is a verdict, or no time is left."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from benchfleet.scheduler.builds import packages
from benchfleet.scheduler.builds.environments import Installed
from benchfleet.scheduler.child.protocol import Answers
from benchfleet.scheduler.scenarios.base import Scenario
from benchfleet.scheduler.scenarios.compare import pair
from benchfleet.scheduler.scenarios.compare.answers import cause_of, check_answers, note_answers
from benchfleet.scheduler.scenarios.compare.attribution import LOOKS, Attribution
from benchfleet.scheduler.scenarios.compare.caches import ArmCaches
from benchfleet.scheduler.scenarios.compare.checkouts import ARM_NAMES, ArmCode, stray_import
from benchfleet.scheduler.scenarios.compare.diffs import diffs_between
from benchfleet.scheduler.scenarios.compare.evidence import Evidence
from benchfleet.scheduler.scenarios.compare.pair import ArmEnded, ArmProcess
from benchfleet.scheduler.scenarios.compare.profiling import profile_pair
from benchfleet.scheduler.scenarios.compare.sequential import SCREENING_PAIRS
from benchfleet.scheduler.scenarios.timing.stalls import LONGEST_PERIOD
from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded, Crowded, InfrastructureFault
from benchfleet.scheduler.worker.messages import TimeShare, end_row
from benchfleet.scheduler.worker.process.parents import KEPT_REPLICAS
from benchfleet.schemas.changes import changed_reasons
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.doubts import Doubt, doubts_of
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.evidence import Cause, encode_causes
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.identity import INPUT_COLUMNS, mismatches
from benchfleet.schemas.masking import mask
from benchfleet.schemas.row import Row
from benchfleet.schemas.status import Verdict
from benchfleet.schemas.text import headline_of

BASELINE, CANDIDATE = 0, 1
# Arms that share their interpreter take it from this many in turn, so that none's luck decides.
_SHARED_PARENTS = 4
# Slow steps are mostly an optimizer's, so training may take this long to show one.
_LOOK_FOR_STALLS_S = 60


class Pairs(Scenario):
    """Given `arms`, it is only a trial within another comparison."""

    def __init__(self, attempt: Attempt, arms: tuple[Arm, Arm] | None = None) -> None:
        super().__init__(attempt)
        config = attempt.setup.config
        assert config.comparison is not None
        self._arms, self._is_a_trial = arms or config.comparison.arms, arms is not None
        self._answers: Answers | None = None
        self._answers_must_agree = False
        self._diffs_id: str | None = None
        self._failure: Failure | None = None
        self._rules = config.comparison.rules.for_setting(attempt.setting)
        self._share = attempt.assignment.time_share or TimeShare(math.inf, math.inf)
        self._evidence = Evidence(self._rules, config.planned_cases)
        # Why the arms do not take turns, if they do not.
        self._apart: str | None = None
        self._first_pair_s = 0.0
        self._folders = ExitStack()
        self._caches = ArmCaches(
            lambda: self._folders.enter_context(attempt.setup.parents.empty_folder()),
            "cold_start" in self._rules.metrics,
        )

    def run(self) -> None:
        try:
            self._arms = self.with_packages(self._arms[0]), self.with_packages(self._arms[1])
            with self._folders:
                self._compare()
        except Crowded:
            self.attempt.row.verdict = "inconclusive"
            raise

    def with_packages(self, arm: Arm) -> Arm:
        """On the driver's machine that environment is there already."""
        if not arm.packages:
            return arm
        whole = self.attempt
        whole.setup.outbox.expect(math.inf)
        try:
            base = Installed.of(Attempt(whole.setup, whole.assignment, arm).runtime.python)
            return under(arm, packages.python_with(base, arm.packages, self._tell))
        except UserError as error:
            raise self._ending("incomparable", CaseEnded("failed", str(error))) from error
        finally:
            whole.so_far = None

    def _tell(self, doing: str) -> None:
        self.attempt.tell(mask(doing))

    def _compare(self) -> None:
        absent = [arm.model_from(self.attempt.model) is None for arm in self._arms]
        if absent[CANDIDATE]:
            raise self._ending("missing", CaseEnded("skipped", "the candidate has no such model"))
        if absent[BASELINE]:
            return self._candidate_alone("new", "the baseline has no such model")
        try:
            self._run_pairs()
        except ArmEnded as failure:
            if not self._is_cut_off(failure):
                return self._judge_failure(failure)
        if not self._evidence.pairs:
            raise CaseEnded("not_run", "the budget was spent before one pair had run: give more")
        # Not sooner: an arm that also fails alone did not fail for want of room.
        if self._apart:
            self.attempt.doubt(
                Doubt("arms_apart", reason := f"{self._apart}, so whole processes alternate")
            )
            self.attempt.setup.outbox.notice(f"{self.attempt.model.name}: {reason}")
        row = self.attempt.row = self._judged_row(self._budget_for)
        evidence = self._evidence
        causes = []
        if self._answers and self._answers.difference:
            causes.append(cause_of(self._answers, lambda: self._on_one_device(CANDIDATE)))
        if self._rules.explain and (evidence.time_changed or evidence.only_the_mean_changed):
            causes += self._measured_causes(evidence.baseline, row)
        # Answers that may differ are only shown, so the cause of a slowdown then comes first.
        causes.sort(key=lambda one: one.cause == "divergence" and row.verdict != "differs")
        row.causes = encode_causes(causes) if causes else None
        return None

    def _judged_row(self, budget_for: Callable[[int], float] | None) -> Row:
        row, whole, baseline = self._evidence.row(budget_for), self.attempt, self._evidence.baseline
        _take_over(row, whole.row)
        row.baseline_row_id = whole.evidence.add(baseline.model_dump(mode="json"))
        row.alternation, row.diffs_id = "processes" if self._apart else "turns", self._diffs_id
        answers = self._answers or Answers(unchecked="the run ended first")
        note_answers(row, answers, self._answers_must_agree)
        return row

    def _budget_for(self, pairs: int) -> float:
        pair_s = self.attempt.supervision.elapsed_s / self._evidence.pairs
        return self._share.budget_for(pairs * pair_s)

    def _keep_pairs(self) -> None:
        row = self._judged_row(None)
        if row.verdict == "inconclusive":
            # So that --resume takes the case up again.
            end_row(row, Failure("not_run", row.verdict_reason or ""))
        self.attempt.report_so_far(row)

    def _measured_causes(self, old: Row, new: Row) -> list[Cause]:
        """Whatever goes wrong here, the verdict stands."""
        ratio, baseline_ms, period = new.ratio, new.baseline_latency_ms, 0
        if self._evidence.only_the_mean_changed:
            ratio, baseline_ms = new.mean_ratio, new.baseline_mean_latency_ms
            period = min(new.longest_period or 1, LONGEST_PERIOD)
        assert ratio and baseline_ms
        breaks = changed_reasons("graph_break", old.graph_break_reasons, new.graph_break_reasons)
        found = Attribution(breaks[0] if breaks else None)
        why_few = None
        if self.attempt.model.metadata.workload == "job":
            why_few = "a whole job's time is not attributed"
        else:
            try:
                self._profile_pairs(found, ratio, period)
            except (ArmEnded, CaseEnded, InfrastructureFault) as failure:
                if not (isinstance(failure, ArmEnded) and self._is_cut_off(failure)):
                    why_few = headline_of(f"profiling failed: {failure}")
        if len(found.pairs) >= LOOKS[0]:
            return found.causes(ratio, baseline_ms)
        why_few = why_few or (
            f"the budget was spent after {len(found.pairs)} of the {LOOKS[0]} pairs that a "
            "profile needs: give a larger --budget"
        )
        self.attempt.setup.outbox.notice(f"{self.attempt.model.name}: not explained: {why_few}")
        return [Cause("unknown", "unexplained", share=1, detail=why_few)]

    def _profile_pairs(self, found: Attribution, ratio: float, period: int) -> None:
        parents = self.attempt.setup.parents
        # No cold start is judged here, so each arm compiles only once. Its parents are warm too.
        with parents.empty_folder() as old, parents.empty_folder() as new:
            while not found.decided(ratio) and self._time_left_s() > 0:
                done = len(found.pairs)
                self.attempt.tell(f"{ratio - 1:+.1%}, and profiling pair {done + 1} for its cause")
                number = done % max(self._evidence.pairs, LOOKS[0])
                arms = [self._arm(BASELINE, number, old), self._arm(CANDIDATE, number, new)]
                with self._ready(arms):
                    found.pairs.append(profile_pair(arms, not self._apart, period))

    def _time_left_s(self) -> float:
        """It leaves enough for one pair of each case that is waiting, if those are like this."""
        share, waiting = self._share, self.attempt.assignment.cases_waiting
        for_others_s = waiting * self._first_pair_s
        if waiting and not self._first_pair_s:
            for_others_s = min(share.limit_s / 2, share.limit_s - share.share_s)
        left_s = share.limit_s - self.attempt.supervision.elapsed_s
        return left_s if math.isinf(left_s) else left_s - for_others_s

    def _is_cut_off(self, failure: ArmEnded) -> bool:
        return failure.ended.status == "timeout" and self._time_left_s() <= 0

    def _run_pairs(self) -> None:
        attempt, pair_s = self.attempt, 0.0
        while not self._evidence.decided:
            is_over_share = attempt.supervision.elapsed_s + pair_s >= self._share.share_s
            if is_over_share or pair_s >= self._time_left_s():
                return
            if self._evidence.pairs:
                attempt.tell(self._evidence.progress(pair_s))
            started = clock.now()
            arms = self._next_pair()
            try:
                self._run_pair(arms)
            except (ArmEnded, Crowded) as failure:
                together = arms[0].scenario.own_processes > 1
                if not (together and (cause := self._cause_in_sharing(failure))):
                    raise
                self._apart = cause
                # Pairs of the two kinds differ too much in noise to be judged together.
                self._evidence = Evidence(self._rules, attempt.setup.config.planned_cases)
            pair_s = clock.now() - started
            self._first_pair_s = self._first_pair_s or pair_s
            if self._evidence.pairs and self._answers is None:
                attempt.tell("comparing the answers")
                self._answers = self._check_answers()
                self._keep_pairs()

    def _next_pair(self) -> list[ArmProcess]:
        number = self._evidence.pairs
        return [
            self._arm(side, number, self._caches.for_next(side)) for side in (BASELINE, CANDIDATE)
        ]

    def _check_answers(self) -> Answers:
        if self._time_left_s() <= 0:
            return Answers(unchecked="the budget was spent: give a larger --budget")
        parts = [*map(self._on_one_device, (BASELINE, CANDIDATE))]
        return check_answers(parts, [*map(self._caches.filled, (BASELINE, CANDIDATE))])

    def _on_one_device(self, side: int) -> Attempt:
        arm, whole = self._arms[side], self.attempt
        alone = arm.model_copy(
            update={"setting": arm.setting | {"parallel": None, "world_size": None}}
        )
        replica = 0 if self._share_parents else side
        part = Attempt(whole.setup, whole.assignment, alone, ARM_NAMES[side], replica)
        part.so_far = whole.so_far
        part.supervision.timeout_s = min(part.supervision.timeout_s, self._time_left_s())
        return part

    def _note_what_differs(self, old: Attempt, new: Attempt) -> None:
        """A branch or a flag may change the answers on purpose. An environment should not."""
        if diffs := diffs_between(old, new):
            self._diffs_id = self.attempt.evidence.add(diffs)
        settings = {replace(one.setting, python=None, env={}) for one in (old, new)}
        code = {(one.model.zoo, one.model.tree, one.row.model_source) for one in (old, new)}
        only_the_environment = len(settings) == len(code) == 1 and old.method == new.method
        only_the_environment &= replace(old.runtime, replica=0) != replace(new.runtime, replica=0)
        has_answers = old.model.metadata.workload != "job" and old.setting.parallel != "own"
        self._answers_must_agree = self._rules.accuracy or (only_the_environment and has_answers)

    def _steps_to_see_stalls(self) -> tuple[int, float]:
        """The first pair looks for rare slow steps, and later ones only if it has seen some."""
        attempt, evidence = self.attempt, self._evidence
        steps = (
            2 * LONGEST_PERIOD if evidence.has_stalls else 0 if evidence.pairs else LONGEST_PERIOD
        )
        trains = attempt.setting.mode == "training"
        usual_s = _LOOK_FOR_STALLS_S if trains else pair.DEFAULT_BUDGET_S
        within_s = attempt.method.time_budget_s or usual_s
        return steps, min(within_s, self._share.share_s / (2 * SCREENING_PAIRS))

    def _cause_in_sharing(self, failure: ArmEnded | Crowded) -> str | None:
        """Says why it may be the other arm's doing. If it is not, it recurs in one arm alone."""
        headline = headline_of(failure)
        if isinstance(failure, Crowded):
            return f"the arms cannot run together ({headline})"
        if failure.ended.status == "oom":
            return "the arms do not fit in memory together"
        # On a card that is nearly full, libraries and commands fail in words of every kind.
        untried = self.attempt.setup.placement.gpu and not self._evidence.pairs
        if untried and failure.ended.status == "failed":
            return f"the {ARM_NAMES[failure.arm.side]} failed beside the other arm ({headline})"
        return None

    def _run_pair(self, arms: list[ArmProcess]) -> None:
        with self._ready(arms):
            try:
                ratio = (pair.one_after_the_other if self._apart else pair.in_turns)(
                    arms, self._steps_to_see_stalls()
                )
            finally:
                self._keep_records(arms)
        if cause := self._unlike_inputs(arms) or _stray_import_in(arms):
            self.attempt.row.model_source = arms[CANDIDATE].attempt.row.model_source
            raise self._ending("incomparable", CaseEnded("skipped", cause))
        self._evidence.add(ratio, arms)
        self._caches.note(arms)
        if self._is_a_trial:
            return
        if self._evidence.pairs == 1:
            self._note_what_differs(*(arm.attempt for arm in arms))
        self._keep_pairs()

    @contextmanager
    def _ready(self, arms: list[ArmProcess]) -> Iterator[None]:
        parents = self.attempt.setup.parents
        # Both start at once, and both are quiet before either is timed.
        for arm in arms:
            parents.start(arm.attempt.runtime)
        arms[0].attempt.enter("importing")
        parents.warm_all([(arm.attempt.runtime, arm.attempt.libraries) for arm in arms])
        for limits in (arm.attempt.supervision for arm in arms):
            limits.started = clock.now()
            limits.timeout_s = min(limits.timeout_s, self._time_left_s())
        try:
            yield
        finally:
            is_needed_again = self.attempt.assignment.cases_waiting or self._rules.explain
            parents.make_room(KEPT_REPLICAS if is_needed_again or self._share_parents else 0)

    @cached_property
    def _share_parents(self) -> bool:
        """If both arms fork from one interpreter, its luck is the same for both, and cancels."""
        whole, old, new = self.attempt, self._part(BASELINE), self._part(CANDIDATE)
        has_ranks = old.setting.parallel or new.setting.parallel
        return old.runtime == new.runtime and whole.setup.parents.fork and not has_ranks

    def _part(self, side: int) -> Attempt:
        return Attempt(self.attempt.setup, self.attempt.assignment, self._arms[side])

    def _arm(self, side: int, number: int, cache: Path | None = None) -> ArmProcess:
        whole, name, replica = self.attempt, f"{ARM_NAMES[side]} {number + 1}", 2 * number + side
        if shared := self._share_parents:
            # Screening raises no alarm, so one interpreter will do for it.
            replica = 0 if number < SCREENING_PAIRS else number % _SHARED_PARENTS
        part = Attempt(whole.setup, whole.assignment, self._arms[side], name, replica, shared)
        part.so_far = whole.so_far
        return ArmProcess(part, side, cache)

    def _keep_records(self, arms: list[ArmProcess]) -> None:
        for arm in arms:
            self.attempt.doubt(*doubts_of(arm.attempt.row))
            if not self._evidence.pairs:
                self.attempt.keep_files_of(arm.attempt, ARM_NAMES[arm.side])
            if text := arm.attempt.supervision.log.text():
                heading = f"==== {ARM_NAMES[arm.side]} {self._evidence.pairs + 1}"
                self.attempt.supervision.log.add(f"{heading}\n{text}\n".encode())
        self.attempt.last_part = arms[-1].attempt

    def _unlike_inputs(self, arms: list[ArmProcess]) -> str | None:
        """The arms may run other code in other ways, but on the same inputs unless flags say so."""
        asked = {name for arm in self._arms for name in arm.setting}
        old, new = (arm.attempt.row for arm in arms)
        for column, one, other in mismatches(old, new):
            if column in INPUT_COLUMNS and column not in asked:
                unlike = f"the {column.replace('_', ' ')} is {one} in the baseline, and {other}"
                return f"{unlike} in the candidate"
        return None

    def _judge_failure(self, failure: ArmEnded) -> None:
        if failure.ended.status == "not_run":
            raise self._ending("inconclusive", failure.ended)
        skipped = failure.ended.status == "skipped"
        if failure.arm.side == BASELINE:
            reason = f"the baseline did not run: {failure}"
            return self._candidate_alone("new" if skipped else "incomparable", reason)
        both_skip = skipped and self._alone(self._arm(BASELINE, 0))
        raise self._candidate_ending("incomparable" if both_skip else "broken", failure)

    def _candidate_alone(self, verdict: Verdict, reason: str) -> None:
        """With no baseline to compare it with, it may still be broken."""
        if failure := self._alone(candidate := self._arm(CANDIDATE, 0)):
            skipped = failure.ended.status == "skipped"
            raise self._candidate_ending("incomparable" if skipped else "broken", failure)
        row = self._take_row(candidate.attempt.row)
        row.verdict, row.verdict_reason = verdict, headline_of(reason)

    def _alone(self, arm: ArmProcess) -> ArmEnded | None:
        try:
            pair.alone(arm)
        except ArmEnded as failure:
            return failure
        finally:
            self._keep_records([arm])
        return None

    def _candidate_ending(self, verdict: Verdict, failure: ArmEnded) -> CaseEnded:
        self.attempt.last_part, self._failure = failure.arm.attempt, failure.ended.failure
        self._take_row(failure.arm.attempt.row).latency_ms = None
        return self._ending(verdict, failure.ended)

    def _ending(self, verdict: Verdict, ended: CaseEnded) -> CaseEnded:
        self.attempt.row.verdict = verdict
        return ended

    def _take_row(self, candidate: Row) -> Row:
        _take_over(candidate, self.attempt.row)
        self.attempt.row = candidate
        return candidate


def under(arm: Arm, python: str) -> Arm:
    return arm.model_copy(update={"setting": arm.setting | {"python": python}, "packages": ()})


def _stray_import_in(arms: list[ArmProcess]) -> str | None:
    for arm in arms:
        for file in arm.attempt.imports.strays:
            return f"the {ARM_NAMES[arm.side]} loaded {file}, and not its own copy of that file"
    if arms[0].attempt.model.tree:
        return None
    return stray_import(
        [ArmCode.of(a.attempt, a.scenario.process.parent.launch.environment) for a in arms]
    )


def _take_over(candidate: Row, whole: Row) -> None:
    """The candidate's row stands for the whole case, which has gathered both arms' doubts."""
    candidate.started_at = whole.started_at
    candidate.suspect, candidate.doubts = whole.suspect, whole.doubts
