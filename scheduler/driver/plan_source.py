"""Where a plan comes from: a request to be planned, or a file to be run as it is."""

import os
from collections.abc import Sequence
from pathlib import Path

from benchfleet.model_zoo.folders import folder_of
from benchfleet.scheduler.plan.costs import Observation
from benchfleet.scheduler.plan.planner import Planner
from benchfleet.scheduler.plan.request import Request
from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.masking import MASK, restored
from benchfleet.schemas.plan import Plan, settings_in_effect
from benchfleet.schemas.setting import Method, Setting


class FromRequest:
    def __init__(
        self, request: Request, total_partitions: int | None, history: Sequence[str], warn: Warn
    ) -> None:
        self.total_partitions = total_partitions
        self._planner = Planner(request, warn)
        self.method: Method = self._planner.method
        self.settings: list[Setting] = settings_in_effect(
            self._planner.cases, self._planner.comparison
        )
        self._history: list[Observation] = []
        if history:
            from benchfleet.scheduler.formats.cost_history import read_history

            self._history = read_history(history, self._planner.cases, warn)

    def plan(self, default_partitions: int) -> Plan:
        return self._planner.plan(self.total_partitions or default_partitions, self._history)


class GivenPlan:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        for variables in plan.variables():
            variables.update(restored(variables, os.environ))
        self.total_partitions: int | None = len(plan.partitions)
        self.method, self.settings = plan.method, plan.settings

    def plan(self, default_partitions: int) -> Plan:
        return self._plan


class FromFile(GivenPlan):
    def __init__(self, location: str, total_partitions: int | None) -> None:
        from benchfleet.scheduler.store.folder import Folder
        from benchfleet.scheduler.store.run import decode_plan

        folder, _, name = location.rpartition("/")
        if "://" not in location:
            folder = str(Path(location).parent)
        super().__init__(decode_plan(Folder.at(folder).read(name), location))
        if total_partitions not in (None, self.total_partitions):
            raise UserError(
                f"--total-partitions {total_partitions} was asked for, but {location} has "
                f"{self.total_partitions}"
            )
        for case in self._plan.cases:
            if MASK in str([case.setting.params, self._plan.models[case.model].metadata.params]):
                raise UserError(
                    f"{location} lacks a secret that {case.model} has in its parameters or its "
                    "command: repeat the plan's flags, or have the model read a variable"
                )
        for model in self._plan.models.values():
            if not (model.problem or folder_of(model).is_dir()):
                raise UserError(
                    f"{location} has the model {model.name} at {folder_of(model)}, which is not "
                    "here: run from the folder where the plan was made"
                )


PlanSource = FromRequest | GivenPlan
