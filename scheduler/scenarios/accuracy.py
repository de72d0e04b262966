"""An accuracy case: the backend's results, against eager's."""

from dataclasses import replace
from pathlib import Path

from benchfleet.scheduler.scenarios.base import Scenario
from benchfleet.scheduler.scenarios.divergence import find_divergence
from benchfleet.scheduler.scenarios.precision import Float32Check
from benchfleet.scheduler.worker.errors import CaseEnded
from benchfleet.schemas.evidence import encode_causes


class Accuracy(Scenario):
    def run(self) -> None:
        parents = self.attempt.setup.parents
        with parents.empty_folder() as cache, parents.empty_folder() as outputs:
            self._check(cache, in_float32 := Float32Check(self.attempt, outputs))
            in_float32.end()
            if self.attempt.method.warm_start:
                self._check_again(cache)

    def _check_again(self, cache: Path) -> None:
        self.attempt.enter("warm start")
        with self.attempt.loaded_again(cache) as process:
            result = process.commands.check_accuracy(self.attempt.resolved.tolerance)
        if result.mismatch:
            message = f"{result.mismatch.message}, on a warm start"
            raise CaseEnded.of(replace(result.mismatch, message=message))

    def _check(self, cache: Path, in_float32: Float32Check) -> None:
        attempt = self.attempt
        with self.started(cache):
            attempt.enter("accuracy")
            tolerance = attempt.resolved.tolerance
            attempt.fill(result := self.process.commands.check_accuracy(tolerance))
            attempt.fill(result.graphs)
            if not result.mismatch:
                self.finish()
                in_float32.begin(self.process)
                return
            attempt.keep_evidence(self.process)
        attempt.settle(result.mismatch, "finding the cause")
        if causes := find_divergence(attempt, result, tolerance):
            self.row.causes = encode_causes(causes)
        raise CaseEnded.of(result.mismatch)
