"""How long each model will take, from history, else metadata, else what is typical."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from benchfleet.schemas.case import Case, Model
from benchfleet.schemas.setting import Setting

UNKNOWN_COST_S = 60.0

# What most changes a cost comes first.
SETTING_FIELDS = ("scale", "backend", "mode", "kind", "device", "precision", "parallel")


@dataclass(frozen=True)
class Observation:
    """It is what one case cost once. `setting` holds those of SETTING_FIELDS that are known."""

    model: str
    cost_s: float
    setting: Mapping[str, str] = field(default_factory=dict)


def estimate_costs(
    cases: Sequence[Case], models: Mapping[str, Model], history: Iterable[Observation]
) -> dict[str, float]:
    """Returns the seconds for each model. A case counts once for each of its devices."""
    seen: dict[str, list[Observation]] = defaultdict(list)
    for observation in history:
        seen[observation.model].append(observation)

    estimates = [
        _from_history(case.setting, seen[case.model])
        or models[case.model].metadata.cost_for(case.setting.scale)
        for case in cases
    ]
    known = [estimate for estimate in estimates if estimate]
    typical = median(known) if known else UNKNOWN_COST_S

    costs: dict[str, float] = defaultdict(float)
    for case, estimate in zip(cases, estimates, strict=True):
        costs[case.model] += (estimate or typical) * (case.setting.world_size or 1)
    return {name: round(cost, 3) for name, cost in costs.items()}


def _from_history(setting: Setting, observations: list[Observation]) -> float | None:
    """Returns the median of the last few observations under the most similar setting."""
    if not observations:
        return None

    def likeness(observation: Observation) -> list[bool]:
        return [observation.setting.get(name) == getattr(setting, name) for name in SETTING_FIELDS]

    best = max(map(likeness, observations))
    return median([seen.cost_s for seen in observations if likeness(seen) == best][-5:])
