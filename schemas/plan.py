"""A plan: all the cases of a run, split into partitions. It knows no hardware."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, PlainSerializer, model_validator

from benchfleet.schemas.base import Schema, digest
from benchfleet.schemas.case import Case, Model
from benchfleet.schemas.comparison import Comparison
from benchfleet.schemas.setting import Method, Setting, stated

FORMAT_VERSION = 1


class Partition(Schema):
    partition_id: int
    models: tuple[str, ...]
    estimated_s: float


class Plan(Schema):
    format_version: int = FORMAT_VERSION
    suite: str | None = None
    models: dict[str, Model]
    cases: tuple[Case, ...]
    partitions: tuple[Partition, ...]
    model_costs_s: dict[str, float]
    method: Annotated[Method, PlainSerializer(stated)] = Field(default_factory=Method)
    device_aliases: dict[str, str] = Field(default_factory=dict)
    no_skip: bool = False
    named_models: tuple[str, ...] = ()
    comparison: Comparison | None = None

    @model_validator(mode="after")
    def _each_model_has_one_partition(self) -> Self:
        if [part.partition_id for part in self.partitions] != list(
            range(len(self.partitions) or 1)
        ):
            raise ValueError("partitions are not numbered from 0 in order")
        placed = sorted(name for part in self.partitions for name in part.models)
        with_cases = sorted({case.model for case in self.cases})
        if not placed == with_cases == sorted(self.models) == sorted(self.model_costs_s):
            raise ValueError("models, cases, costs and partitions do not name the same models")
        return self

    @cached_property
    def identity(self) -> dict[str, object]:
        """It holds all that decides the rows, and no paths or estimates, which vary."""
        return {
            "cases": sorted(case.case_id for case in self.cases),
            "metadata": {
                name: None if model.problem else model.metadata.stated()
                for name, model in self.models.items()
            },
            "partitions": [sorted(partition.models) for partition in self.partitions],
            "method": stated(self.method),
            "device_aliases": self.device_aliases,
            "no_skip": self.no_skip,
            # Whatever is added here must be absent by default, or stored plans would not match.
            **({"comparison": self.comparison.identity} if self.comparison else {}),
        }

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.identity, 16)

    def difference_from(self, other: "Plan") -> str:
        """Names what makes the two fingerprints differ."""
        if added := sorted(self.models.keys() ^ other.models.keys()):
            return f"the models differ ({', '.join(added[:5])}{', ...' * (len(added) > 5)})"
        names = {name for variables in self.variables() for name in variables}
        if absent := sorted({n for variables in other.variables() for n in variables} - names):
            return f"{absent[0]} was set for one, and is absent from the other"
        ours, theirs = self.identity, other.identity
        part = next(key for key in ours | theirs if ours.get(key) != theirs.get(key))
        return "the settings differ" if part == "cases" else f"they differ in {part}"

    @cached_property
    def partition_of(self) -> dict[str, int]:
        return {name: part.partition_id for part in self.partitions for name in part.models}

    @cached_property
    def settings(self) -> list[Setting]:
        return settings_in_effect(self.cases, self.comparison)

    def variables(self) -> list[dict[str, str]]:
        """Returns the variables of each case and each arm, which a caller may change in place."""
        of_arms = (
            (arm.setting.get("env") for arm in self.comparison.arms) if self.comparison else ()
        )
        return [*filter(None, [*(case.setting.env for case in self.cases), *of_arms])]

    def devices_for(self, case: Case) -> int:
        return ranks_of(case, self.comparison) or 1

    def wall_costs_s(self) -> dict[str, float]:
        """Returns how long one case of each model takes. A model's own cost is in device time."""
        devices = Counter[str]()
        for case in self.cases:
            devices[case.model] += case.setting.world_size or 1
        return {model: self.model_costs_s[model] / count for model, count in devices.items()}

    def cases_in(self, partition_ids: Iterable[int]) -> list[Case]:
        wanted = set(partition_ids)
        return [case for case in self.cases if self.partition_of[case.model] in wanted]


def settings_in_effect(cases: Iterable[Case], comparison: Comparison | None) -> list[Setting]:
    """Returns the settings that case processes will be given."""
    settings = list(dict.fromkeys(case.setting for case in cases))
    if comparison:
        settings = [arm.setting_from(setting) for setting in settings for arm in comparison.arms]
    return settings


def ranks_of(case: Case, comparison: Comparison | None) -> int | None:
    """Returns the ranks of the arm that has most, or None for a case on one device."""
    if not comparison:
        return case.setting.world_size
    return max(one.world_size or 0 for one in settings_in_effect([case], comparison)) or None
