"""A request becomes cases, and the cases a plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from operator import mul
from typing import Any

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.model_zoo.suites import read_suite
from benchfleet.scheduler.plan import sweeps
from benchfleet.scheduler.plan.costs import Observation, estimate_costs
from benchfleet.scheduler.plan.partitioning import balanced, contiguous
from benchfleet.scheduler.plan.request import Request
from benchfleet.scheduler.plan.selection import Selection
from benchfleet.schemas.case import Case, Model
from benchfleet.schemas.comparison import Arm, Comparison
from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.masking import each_text, hidden, hide
from benchfleet.schemas.plan import Partition, Plan
from benchfleet.schemas.setting import Method, Setting
from benchfleet.schemas.suite import Asked, Operators, Suite

DEFAULT_SUITE = "smoke"
MAX_CASES = 100_000
# Of the settings of all cases together, since a plan file spells each one out.
MAX_SETTINGS_BYTES = 64 << 20


class Planner:
    """Reads the suite and metadata at once, so bad input is refused before any worker starts.

    The number of partitions can come later, because by default it is the number of workers.
    """

    def __init__(self, request: Request, warn: Warn) -> None:
        self._request = request
        named = list(request.only or request.models)
        self._suite_name = request.suite or _default_suite(request, named)
        self._suite = _suite_for(request, self._suite_name, warn)
        asked = _asked_for(request, self._suite)
        settings = [replace(Setting(**one), params={}) for one in asked]

        catalogue = Catalogue(request.all_zoos, warn, request.checkout_skips, request.baseline_zoos)
        selection = Selection(catalogue, self._suite, self._suite_name, settings, named)
        self._named = [*dict.fromkeys(selection.read(name).name for name in named)]
        self._unfiltered = selection.names
        allowed = [name for name in selection.names if request.only or request.filters.allow(name)]
        self.models: dict[str, Model] = {}
        self.cases: list[Case] = []
        models = list(filter(self._wanted, map(selection.read, allowed)))
        if swept := [one["params"] for one in asked if "params" in one]:
            # Of all that are selected, since a filter may leave a shard none that has the key.
            sweeps.check_known(swept, [*map(selection.read, selection.names)])
        _check_crossed_size(asked, models)
        for model in models:
            if cases := cases_of(model, request.asked_of(model.name, asked, warn)):
                self.models[model.name] = _without_secrets(model)
                self.cases += cases
                if model.problem:
                    warn(f"{model.name} will fail, since its metadata is unusable: {model.problem}")
            elif model.name in self._named:
                raise UserError(_why_no_case(model))
        if not self.models:
            source = f"suite {self._suite_name}" if self._suite_name else "the selection"
            raise UserError(f"the filters and settings leave none of the models in {source}")

        self.method = Method.asked(self._suite.method.stated() | request.method)
        self.comparison = plan_comparison(request, self.models)
        _check_method(self.method, settings, self.comparison)

    def plan(self, total_partitions: int, history: Sequence[Observation] = ()) -> Plan:
        check_partition_id(self._request.partition_id, total_partitions)
        costs = estimate_costs(self.cases, self.models, history)
        partitions = [
            Partition(
                partition_id=k,
                models=tuple(names),
                estimated_s=round(sum(costs[name] for name in names), 3),
            )
            for k, names in enumerate(self._split(costs, total_partitions))
        ]
        return Plan(
            suite=self._suite_name,
            models=self.models,
            cases=tuple(self.cases),
            partitions=tuple(partitions),
            model_costs_s=costs,
            method=self.method,
            device_aliases=self._suite.device_aliases,
            no_skip=self._request.no_skip,
            named_models=tuple(name for name in self._named if name in self.models),
            comparison=self.comparison,
        )

    def _wanted(self, model: Model) -> bool:
        return not (self._request.torch_only and model.metadata.requires)

    def _split(self, costs: dict[str, float], total: int) -> list[list[str]]:
        if self._request.only:
            chosen = self._request.partition_id or 0
            return [self._named if k == chosen else [] for k in range(total)]
        if self._request.strategy == "balanced":
            return balanced(costs, total)
        # As upstream, filters apply after the cut.
        slices = contiguous(self._unfiltered, total)
        return [[name for name in names if name in self.models] for names in slices]


def check_partition_id(partition_id: int | None, total: int) -> None:
    if partition_id is not None and partition_id >= total:
        raise UserError(
            f"--partition-id {partition_id} was asked for, but of {total} partition(s) "
            f"the ids are 0 to {total - 1}; --total-partitions says how many there are"
        )


def _check_method(method: Method, settings: list[Setting], comparison: Comparison | None) -> None:
    has_ranks = any(setting.parallel for setting in settings)
    if method.lanes > 1 and (comparison or has_ranks or settings[0].batch_search):
        raise UserError("--lanes is for `run` with one device to a case")
    if method.keep_caches and has_ranks:
        raise UserError("--keep-caches is for cases on one device")
    if method.keep_caches and (
        method.warm_start or (comparison and "cold_start" in comparison.rules.metrics)
    ):
        raise UserError("--keep-caches times no start, neither cold nor warm")


def _default_suite(request: Request, named: list[str]) -> str | None:
    if request.operators:
        return "operators"
    return None if named or request.all_zoos else DEFAULT_SUITE


def _suite_for(request: Request, name: str | None, warn: Warn) -> Suite:
    suite = read_suite(name, warn) if name else Suite()
    if not request.operators:
        return suite
    if suite.operators is None:
        raise UserError(f"--tag-filter and --operators choose operators, and {name} has none")
    operators = Operators(**suite.operators.stated() | request.operators)
    return suite.model_copy(update={"operators": operators})


def _asked_for(request: Request, suite: Suite) -> list[Asked]:
    grids = [grid.axes(request.grid) for grid in suite.settings]
    _hide_secrets(grids)
    counts = [prod(map(len, axes.values())) for axes in grids]
    longest = [sum(max(len(str(v)) for v in values) for values in g.values()) for g in grids]
    _check_size("the settings", sum(counts), sum(map(mul, counts, longest)))
    settings: list[Asked] = [
        # Its `params` are still lists of values.
        dict(zip(axes, row, strict=True)) | ({"params": swept} if swept else {})
        for axes, grid in zip(grids, suite.settings, strict=True)
        for swept in [suite.params | grid.params | request.grid.params]
        for row in product(*axes.values())
    ]
    if request.grid.amp_dtype and not any(
        setting.get("precision") == "amp" for setting in settings
    ):
        raise UserError("--amp-dtype needs --amp")
    if request.grid.optimizer and not any(Setting(**one).optimizer for one in settings):
        raise UserError("--optimizer needs --training, and with --accuracy also --compile-step")
    if request.grid.compile_step and not any(Setting(**one).compile_step for one in settings):
        raise UserError("--compile-step needs --training")
    if all(Setting(**one).generate and one.get("mode") == "training" for one in settings):
        raise UserError("--generate is inference: drop --training")
    if request.comparison:
        # A suite's accuracy cases have no time to compare.
        settings = [setting for setting in settings if setting.get("kind") != "accuracy"]
        if not settings:
            raise UserError("the suite has only accuracy cases, and compare needs cases to time")
    return settings


def _hide_secrets(grids: list[dict[str, list[Any]]]) -> None:
    """From here on, only a case's own process is given a secret's value."""
    seen: dict[str, dict[str, str]] = {}
    for axes in grids:
        (given,) = axes["env"]
        axes["env"] = [shown := hidden(given)]
        if (other := seen.setdefault(repr(sorted(axes.items())), given)) != given:
            name = next(name for name in shown if other[name] != given[name])
            raise UserError(
                f"two settings differ only in {name}, which is masked as a secret, so their rows "
                "could not be told apart: add a variable that says which is which"
            )


def _without_secrets(model: Model) -> Model:
    """A parameter, or a job's command, may hold an address with a password."""
    if (params := each_text(hide, model.metadata.params)) == model.metadata.params:
        return model
    metadata = model.metadata.model_copy(update={"params": params})
    return model.model_copy(update={"metadata": metadata})


def _check_crossed_size(asked: Sequence[Asked], models: Sequence[Model]) -> None:
    """It refuses too large a plan before any case is made."""
    with_each_set = sum(len(model.metadata.input_sets) or 1 for model in models)
    counts = [len(models) if one.get("input_set") else with_each_set for one in asked]
    for k, one in enumerate(asked):
        if "params" in one:
            counts[k] *= max((sweeps.count_points(m, one["params"]) for m in models), default=1)
    sizes = (sum(len(str(value)) for value in one.values()) for one in asked)
    _check_size("the models and settings", sum(counts), sum(map(mul, counts, sizes)))


def _check_size(what: str, cases: int, size: int) -> None:
    if cases > MAX_CASES:
        raise UserError(f"{what} cross to {cases:,} cases, and the limit is {MAX_CASES:,}")
    if size > MAX_SETTINGS_BYTES:
        limit = f"the limit is {MAX_SETTINGS_BYTES >> 20} MiB"
        raise UserError(f"{what} cross to {size >> 20:,} MiB of text, and {limit}")


def _why_no_case(model: Model) -> str:
    if model.metadata.workload == "operator":
        return f"the name {model.name} says another device or direction than the settings do"
    known = ", ".join(model.metadata.input_sets) or "none"
    return f"{model.name} does not have the input set that was asked for; it has {known}"


def cases_of(model: Model, asked: Sequence[Asked]) -> list[Case]:
    settings = dict.fromkeys(
        setting
        for one in asked
        for params in sweeps.points(model, one.get("params", {}))
        for setting in _fitted(model, one | {"params": each_text(hide, params)})
    )
    return [Case(model=model.name, setting=setting) for setting in settings]


def _fitted(model: Model, asked: Asked) -> Iterator[Setting]:
    metadata, implied = model.metadata, Asked()
    if metadata.workload == "job":
        implied = {"backend": "eager", "mode": "training"}
    elif metadata.workload == "operator":
        # These are in its name, so under another device or mode it is another model.
        named = {key: str(metadata.params[key]) for key in {"device", "mode"} & {*metadata.params}}
        if any(asked.get(key, value) != value for key, value in named.items()):
            return
        implied = {"backend": "eager", **named}
    setting = Setting(**implied | asked)

    if setting.input_set is None and metadata.input_sets:
        yield from (replace(setting, input_set=name) for name in metadata.input_sets)
    elif setting.input_set is None or setting.input_set in metadata.input_sets or model.problem:
        yield setting


def plan_comparison(request: Request, models: Mapping[str, Model]) -> Comparison | None:
    if (asked := request.comparison) is None:
        return None
    arms_zoos = {*request.baseline_zoos, *asked.baseline_zoos, *asked.candidate_zoos}

    def with_models(arm: Arm, zoos: tuple[str, ...]) -> Arm:
        given = asked.zoos_of(arm, request.zoos + zoos)
        # Whatever there is to warn of was said when the models were selected.
        catalogue = Catalogue(given, lambda _: None, request.checkout_skips)
        may_differ = arms_zoos | {zoo for place, zoo in given.items() if place != zoo}
        found: dict[str, Model | None] = {}
        for name, model in models.items():
            if model.zoo in may_differ and model.loader not in (
                "script",
                "module_class",
                "command",
            ):
                one = found[name] = catalogue.find(name)
                if one and one.zoo:
                    found[name] = _without_secrets(one).model_copy(update={"zoo": given[one.zoo]})
        return arm.model_copy(update={"models": found})

    return Comparison(
        baseline=with_models(asked.baseline, asked.baseline_zoos),
        candidate=with_models(asked.candidate, asked.candidate_zoos),
        rules=asked.rules,
    )
