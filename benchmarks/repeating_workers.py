"""`benchfleet run`, with workers that measure one case and then give its row for each of the rest.

It stands in for a fleet large enough to keep the driver busy, which one machine cannot hold.
"""

from dataclasses import replace

from benchfleet.scheduler.cli.entry import main
from benchfleet.scheduler.executors.ray import actors
from benchfleet.scheduler.worker.messages import Assignment, Outcome


class RepeatingActor(actors.WorkerActor):
    first: Outcome | None = None

    def run(self, assignment: Assignment) -> Outcome:
        self.first = self.first or super().run(assignment)
        names = {"case_id": assignment.case.case_id, "model": assignment.case.model}
        return replace(self.first, row=self.first.row.model_copy(update=names))


if __name__ == "__main__":
    actors.WorkerActor = RepeatingActor
    main("run")
