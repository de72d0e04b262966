"""Whether a stored case can be reduced, and the plan of that one case as its workers get it."""

from dataclasses import replace
from pathlib import Path

from benchfleet.scheduler.analysis.repro.case import RedoneCase, zoo_holding
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.case import Case, Model
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.plan import Partition, Plan
from benchfleet.schemas.row import Row

_NO_COMPILERS_DOING = ("eager_nan", "eager_varies", "nothing_compared", "idle_amp", "copies_differ")
_BEFORE_ANY_COMPILE = ("start", "import", "load")


def why_not(row: Row) -> str | None:
    """Says why the row has nothing that can be reduced, if so."""
    if row.verdict == "regressed":
        is_slower = row.ratio_low and row.ratio_low > 1
        return None if is_slower else f"its typical step is no slower ({row.verdict_reason})"
    if row.verdict == "differs":
        return "its arms differ from each other: `run --accuracy` says which differs from eager"
    if row.status not in ("accuracy_failed", "failed", "crashed"):
        return f"it is {row.verdict or row.status}, and no wrong answer, error, crash or slowdown"
    is_ours = row.status != "accuracy_failed" and row.failure not in ("exception", "signal", "exit")
    is_early = row.phase in _BEFORE_ANY_COMPILE or row.failure in _NO_COMPILERS_DOING
    if is_ours or is_early or row.backend == "eager":
        return f"no compiler is at fault ({row.headline})"
    return None


def plan_of(run: RunFolder, case: RedoneCase, zoo: Path | None) -> Plan:
    """The case runs on one device, and its zoos are named from here."""
    whole, row = run.plan, case.row
    if case.spec.workload == "job":
        raise UserError(f"{row.model} is a whole job, and has no module to cut")

    def found(model: Model, zoo: Path | None) -> Model:
        if model.zoo is None or model.tree or (whole.comparison and whole.comparison.baseline.tree):
            return model
        return model.model_copy(update={"zoo": str(zoo_holding(model, zoo, run))})

    def alone(arm: Arm, zoo: Path | None) -> Arm:
        own = arm.models.get(row.model)
        models = {row.model: found(own, zoo)} if own else {}
        return arm.model_copy(update={"models": models, "setting": arm.setting | on_one_device})

    on_one_device = {"parallel": None, "world_size": None, "device": row.device}
    setting = next(one.setting for one in whole.cases if one.case_id == row.case_id)
    if comparison := whole.comparison:
        arms = {
            "baseline": alone(comparison.baseline, None),
            "candidate": alone(comparison.candidate, zoo),
        }
        comparison = comparison.model_copy(update=arms)
    untimed = dict.fromkeys(("warm_start", "profiler_trace", "count_calls"), False)
    return Plan(
        models={row.model: found(whole.models[row.model], zoo)},
        cases=(Case(model=row.model, setting=replace(setting, **on_one_device)),),  # type: ignore[arg-type]
        partitions=(Partition(partition_id=0, models=(row.model,), estimated_s=0),),
        model_costs_s={row.model: 0},
        method=replace(whole.method, lanes=1, keep_caches=None, **untimed),  # type: ignore[arg-type]
        device_aliases=whole.device_aliases,
        no_skip=True,
        comparison=comparison,
    )
