"""What the flags ask to be planned."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from benchfleet.model_zoo.folders import model_folders
from benchfleet.model_zoo.skips import AS_LISTED, Skips
from benchfleet.scheduler.plan.selection import Filters
from benchfleet.schemas.comparison import Arm, ComparisonRules
from benchfleet.schemas.errors import Warn
from benchfleet.schemas.suite import Asked, Grid
from benchfleet.schemas.tree import Tree


@dataclass(frozen=True)
class ComparisonRequest:
    """Each arm's zoos go on top of the common ones."""

    baseline: Arm
    candidate: Arm
    baseline_zoos: tuple[str, ...] = ()
    candidate_zoos: tuple[str, ...] = ()
    rules: ComparisonRules = field(default_factory=ComparisonRules)
    # Where each arm's copy of the repository is.
    copies: dict[Tree, Path] = field(default_factory=dict)

    def zoos_of(self, arm: Arm, zoos: tuple[str, ...]) -> dict[str, str]:
        """Maps the folder from which each zoo is to be read to its name as it was given."""
        places = {}
        for zoo in zoos:
            inner = arm.tree.inner_path(Path(zoo)) if arm.tree and arm.tree.commit else None
            place = self.copies[arm.tree] / inner if arm.tree and inner else None
            places[str(place) if place and place.is_dir() and model_folders(place) else zoo] = zoo
        return places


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
    def baseline_zoos(self) -> tuple[str, ...]:
        """These are read by the baseline alone."""
        if not (asked := self.comparison):
            return ()
        read = asked.zoos_of(asked.baseline, self.zoos + asked.baseline_zoos)
        return tuple(zoo for zoo in read if zoo not in self.zoos or zoo in asked.baseline_zoos)

    @property
    def all_zoos(self) -> tuple[str, ...]:
        if not (asked := self.comparison):
            return self.zoos
        if asked.baseline.tree and asked.baseline.tree.commit:
            return self.baseline_zoos + self.zoos + asked.candidate_zoos
        return self.zoos + asked.baseline_zoos + asked.candidate_zoos
