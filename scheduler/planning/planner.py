"""A request becomes cases, and the cases a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from model_zoo.discovery import Warn, find_models, read_model, read_suite
from scheduler.planning.costs import Observation, estimate_costs
from scheduler.planning.partitioning import balanced, contiguous
from scheduler.planning.selection import Filters, select_models
from schemas.case import Case
from schemas.errors import UserError
from schemas.plan import Model, Partition, Plan
from schemas.suite import Grid, Method, Suite

DEFAULT_SUITE = "smoke"


@dataclass(frozen=True)
class Request:
    """What the flags ask for. `grid` and `method` override the suite's."""

    suite: str | None = None
    zoos: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    only: str | None = None
    filters: Filters = field(default_factory=Filters)
    torch_only: bool = False
    no_skip: bool = False
    grid: Grid = field(default_factory=Grid)
    method: dict[str, Any] = field(default_factory=dict)
    strategy: Literal["balanced", "contiguous"] = "balanced"
    partition_id: int | None = None


class Planner:
    """Reads the suite and metadata at once, so bad input is refused before any worker starts.

    The number of partitions can come later, because by default it is the number of workers.
    """

    def __init__(self, request: Request, warn: Warn) -> None:
        self._request = request
        self._named = [request.only] if request.only else list(request.models)
        self._suite_name = request.suite or (None if self._named or request.zoos else DEFAULT_SUITE)
        self._suite = read_suite(self._suite_name, warn) if self._suite_name else Suite()

        zoo_of = find_models(request.zoos, warn)
        self._unfiltered = select_models(zoo_of, self._suite, self._named)
        names = [name for name in self._unfiltered if request.only or request.filters.allow(name)]
        models = (read_model(name, zoo_of[name], warn) for name in names)
        self.models = {model.name: model for model in models if self._wanted(model)}
        if not self.models:
            source = f"suite {self._suite_name}" if self._suite_name else "the selection"
            raise UserError(f"the filters leave none of the models in {source}")

        grids = self._suite.settings
        settings = {s.key: s for grid in grids for s in grid.settings(request.grid)}.values()
        self.settings = list(settings)
        if request.grid.amp_dtype and not any(s.precision == "amp" for s in settings):
            raise UserError("--amp-dtype needs --amp")
        self.cases = [Case(model=name, setting=s) for name in self.models for s in settings]
        self.method = Method(**self._suite.method.stated() | request.method)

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
        )

    def _wanted(self, model: Model) -> bool:
        return not (self._request.torch_only and model.metadata.requires)

    def _split(self, costs: dict[str, float], total: int) -> list[list[str]]:
        if only := self._request.only:
            return [[only] if k == (self._request.partition_id or 0) else [] for k in range(total)]
        if self._request.strategy == "balanced":
            return balanced(costs, total)
        # As upstream, filters apply after the cut.
        slices = contiguous(self._unfiltered, total)
        return [[name for name in names if name in self.models] for names in slices]


def check_partition_id(partition_id: int | None, total: int) -> None:
    if partition_id is not None and partition_id >= total:
        raise UserError(
            f"--partition-id {partition_id} was asked for, but of {total} partition(s) "
            f"the ids are 0 to {total - 1}"
        )
