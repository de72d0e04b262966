"""What the flags ask to be planned."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from benchfleet.model_zoo.skips import AS_LISTED, Skips
from benchfleet.scheduler.plan.selection import Filters
from benchfleet.schemas.comparison import Arm, ComparisonRules
from benchfleet.schemas.errors import Warn
from benchfleet.schemas.suite import Asked, Grid


@dataclass(frozen=True)
class ComparisonRequest:
    """Each arm's zoos go on top of the common ones."""

    baseline: Arm
    candidate: Arm
    baseline_zoos: tuple[str, ...] = ()
    candidate_zoos: tuple[str, ...] = ()
    rules: ComparisonRules = field(default_factory=ComparisonRules)


@dataclass(frozen=True)
class Request:
    """`operators`, `grid` and `method` override the suite's."""

    suite: str | None = None
    zoos: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    filters: Filters = field(default_factory=Filters)
    torch_only: bool = False
    no_skip: bool = False
    checkout_skips: Skips = AS_LISTED
    # By model. They go before the settings' batch size.
    batch_sizes: dict[str, int] = field(default_factory=dict)
    operators: dict[str, Any] = field(default_factory=dict)
    grid: Grid = field(default_factory=Grid)
    method: dict[str, Any] = field(default_factory=dict)
    strategy: Literal["balanced", "contiguous"] = "balanced"
    partition_id: int | None = None
    comparison: ComparisonRequest | None = None

    def asked_of(self, model: str, asked: Sequence[Asked], warn: Warn) -> Sequence[Asked]:
        if model in self.batch_sizes:
            return [one | {"batch_size": self.batch_sizes[model]} for one in asked]
        if self.batch_sizes:
            warn(f"--batch-size-file has no size for {model}, which keeps its own")
        return asked

    @property
    def all_zoos(self) -> tuple[str, ...]:
        if self.comparison is None:
            return self.zoos
        return self.zoos + self.comparison.baseline_zoos + self.comparison.candidate_zoos
