"""How much of its throughput on one device a case keeps, for each of several."""

from dataclasses import replace

from benchfleet.schemas.case import Case
from benchfleet.schemas.doubts import Doubt, doubts_on
from benchfleet.schemas.identity import mismatches
from benchfleet.schemas.plan import Plan
from benchfleet.schemas.row import Row


def on_one_device(case: Case) -> Case:
    return Case(model=case.model, setting=replace(case.setting, world_size=1))


class Scaling:
    """The dispatcher sees to it that a case's size 1 has ended before the others begin."""

    def __init__(self, plan: Plan) -> None:
        cases = (case for case in plan.cases if case.setting.world_size)
        self._ids_at_size_1 = {case.case_id: on_one_device(case).case_id for case in cases}
        self._at_size_1: dict[str, Row] = {}

    def note(self, row: Row) -> None:
        if row.world_size == 1 and row.status == "ok" and row.throughput_per_s:
            self._at_size_1[row.case_id] = row

    def fill(self, row: Row) -> None:
        self.note(row)
        one = self._at_size_1.get(self._ids_at_size_1.get(row.case_id, ""))
        if not (one and one.throughput_per_s and row.throughput_per_s and row.world_size):
            return
        if row.status != "ok" or mismatches(one, row, ignoring=["variant"]):
            return
        row.scaling_efficiency = row.throughput_per_s / row.world_size / one.throughput_per_s
        if new := [d for d in doubts_on("latency_ms", one) if d.code not in (row.doubts or ())]:
            against = "the scaling efficiency is against a size 1 that is in doubt"
            row.add_doubts(Doubt("doubtful_scaling", f"{against}: {new[0].text}"))
