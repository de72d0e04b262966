"""`gate --confirm`: settles by a comparison what stored figures cannot."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from benchfleet.scheduler.analysis.explain import causes_in
from benchfleet.scheduler.analysis.explain.cases import stored_cases
from benchfleet.scheduler.analysis.explain.stored_case import StoredCase
from benchfleet.scheduler.analysis.gate.outcome import Finding, GateResult, Judged
from benchfleet.scheduler.analysis.gate.sides import StoredRun
from benchfleet.scheduler.builds import trees
from benchfleet.scheduler.driver.driver import Driver
from benchfleet.scheduler.driver.event_loop import Progress
from benchfleet.scheduler.driver.interruption import Interruption
from benchfleet.scheduler.driver.options import RunOptions
from benchfleet.scheduler.driver.plan_source import GivenPlan
from benchfleet.scheduler.driver.rebuilding import Rebuilder
from benchfleet.scheduler.plan.planner import plan_comparison
from benchfleet.scheduler.plan.request import ComparisonRequest, Request
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.comparison import Arm, ComparedMetric, ComparisonRules
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.identity import mismatches
from benchfleet.schemas.plan import Partition, Plan
from benchfleet.schemas.row import Row

CONFIRMATIONS = "_confirmations"
_METRICS: dict[str | None, ComparedMetric] = {
    "cold_start_s": "cold_start",
    "compile_s": "cold_start",
}

# A case of the gate, with its baseline's row and its own.
_Doubtful = tuple[Judged, StoredCase, StoredCase]


class Confirming:
    def __init__(
        self, options: RunOptions, build: str | None, progress: Progress, interrupted: Interruption
    ) -> None:
        self._options, self._progress, self._interrupted = options, progress, interrupted
        self._rebuilder, self._began = Rebuilder(build, progress.say), time.monotonic()

    def settle(self, outcome: GateResult) -> None:
        """Gives each doubtful case its final finding, or a reason why it keeps the one it has."""
        doubtful = [case for case in outcome.cases if case.finding.is_doubtful]
        actual = outcome.actual
        if not (isinstance(actual, StoredRun) and actual.run.planned_cases()):
            for case in doubtful:
                _not_confirmed(case, "the actual side has no plan that says where its code is")
            return
        groups: dict[str, list[_Doubtful]] = defaultdict(list)
        arms, plan = {}, actual.run.plan
        pythons = {one.case_id: one.setting.python or plan.method.python for one in plan.cases}
        for case, old, new in stored_cases(outcome, [(one, one) for one in doubtful]):
            try:
                with self._interrupted.raising():
                    model, python = plan.models[new.row.model], pythons[new.row.case_id]
                    pair = self._rebuilder.arms(old, new, model, python)
            except UserError as error:
                _not_confirmed(case, f"the baseline cannot be rebuilt: {error}")
            else:
                arms[key := repr(pair)] = pair
                groups[key].append((case, old, new))
        waiting = sum(map(len, groups.values()))
        for key, members in groups.items():
            self._compare(actual.run, arms[key], members, len(members) / waiting)
            waiting -= len(members)

    def _compare(
        self, run: RunFolder, arms: list[Arm], members: list[_Doubtful], share: float
    ) -> None:
        options = replace(self._options, results=(run.folder / CONFIRMATIONS).location)
        if options.budget_s:
            left_s = options.budget_s - (time.monotonic() - self._began)
            options = replace(options, budget_s=max(left_s * share, 1e-3))
        self._progress.say(f"confirming {len(members)} case(s) by a comparison")
        source = GivenPlan(self._plan(run.plan, arms, members))
        try:
            with _without({name for arm in arms for name in arm.setting.get("env", ())}):
                record = Driver(source, options, self._progress, self._interrupted).run()
        except UserError as error:
            for case, _, _ in members:
                _not_confirmed(case, str(error))
            return
        rows = {row.case_id: row for row in record.close()}
        if self._interrupted():
            raise KeyboardInterrupt
        self._progress.say(f"the comparison's results: {record.run.folder.location}")
        for case, old, new in members:
            _take(case, record.run, rows[new.row.case_id], old.row, new.row)

    def _plan(self, whole: Plan, arms: list[Arm], members: list[_Doubtful]) -> Plan:
        wanted = {new.row.case_id for _, _, new in members}
        cases = tuple(case for case in whole.cases if case.case_id in wanted)
        models = {case.model: whole.models[case.model] for case in cases}
        metrics = dict.fromkeys(
            _METRICS.get(case.finding.metric, "latency") for case, _, _ in members
        )
        request = ComparisonRequest(
            baseline=arms[0],
            candidate=arms[1],
            rules=ComparisonRules(explain=True, metrics=("latency", *metrics.keys() - {"latency"})),
            copies={arm.tree: trees.folder_for(arm.tree, print) for arm in arms if arm.tree},
        )
        zoos = {model.zoo for model in models.values() if model.loader in ("hooks", "torchbench")}
        comparison = plan_comparison(
            Request(zoos=(*filter(None, zoos),), comparison=request), models
        )
        costs = {name: whole.model_costs_s[name] for name in models}
        untimed = dict.fromkeys(("warm_start", "profiler_trace", "count_calls"), False)
        return Plan(
            models=models,
            cases=cases,
            partitions=(
                Partition(partition_id=0, models=(*models,), estimated_s=sum(costs.values())),
            ),
            model_costs_s=costs,
            method=replace(whole.method, lanes=1, keep_caches=None, **untimed),  # type: ignore[arg-type]
            device_aliases=whole.device_aliases,
            no_skip=whole.no_skip,
            comparison=comparison,
        )


def _take(case: Judged, run: RunFolder, compared: Row, old: Row, new: Row) -> None:
    baseline = run.evidence.value(compared.baseline_row_id, Row)
    if compared.verdict not in ("pass", "regressed", "improved", "differs") or baseline is None:
        return _not_confirmed(
            case, f"the comparison is {compared.verdict}: {compared.verdict_reason}"
        )
    for name, stored, again in (("baseline", old, baseline), ("actual run", new, compared)):
        for mismatch in mismatches(stored, again, ignoring=("threads", "variant")):
            why = str(mismatch)
            if mismatch.column == "model_source":
                why = "it ran code that is not in its commit, nor in the working tree"
            return _not_confirmed(case, f"the {name} cannot be rebuilt: {why}")
    assert compared.verdict and compared.ratio
    found = compared.verdict_reason or f"latency {compared.ratio - 1:+.1%}"
    figures = compared.baseline_latency_ms, compared.latency_ms
    before, reason = (
        case.finding,
        f"by a comparison of {len(compared.pair_ratios or ())} pairs: {found}",
    )
    case.finding = Finding(compared.verdict, reason, "latency_ms", *figures, compared=True)
    case.finding.ratios["latency_ms"], case.finding.is_confirmed = compared.ratio, True
    case.causes = causes_in(run, compared) if compared.verdict != "pass" else ()
    if before.verdict != compared.verdict:
        case.ongoing = False
    return None


def _not_confirmed(case: Judged, why: str) -> None:
    case.finding.reason = "; ".join(
        filter(None, [f"not confirmed, since {why}", case.finding.reason])
    )


@contextmanager
def _without(names: set[str]) -> Iterator[None]:
    """An arm can only add a variable, so one that an arm must lack is taken from both."""
    taken = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(taken)
