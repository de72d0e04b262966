"""Reduces a wrong answer, a compiler's error or a crash."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from benchfleet.scheduler.child.protocol import TOLERANCES, Spec, other_sizes
from benchfleet.scheduler.reducing.crew import Crew
from benchfleet.scheduler.reducing.drafts import Draft
from benchfleet.scheduler.reducing.scripts import FaultCheck, Watched, checking_script
from benchfleet.scheduler.reducing.search import Search, Shown
from benchfleet.scheduler.scenarios.divergence import EARLIER
from benchfleet.scheduler.scenarios.reducing import model, tries
from benchfleet.scheduler.scenarios.reducing.model import Recorded
from benchfleet.scheduler.worker.errors import CaseEnded
from benchfleet.schemas.errors import IncompleteError
from benchfleet.schemas.evidence import decode_causes
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.reduction import Fault, Tried, TrySwitches
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import is_outside_backend

_FEWEST_CALLS = 3
# A script's tolerance rises with the case's error, so that the search cannot slide to rounding.
_MARGIN, _LOOSEST = 30, 1e-2
_WHAT: dict[Watched, str] = {
    "values": "gives a wrong value",
    "gradients": "gives a wrong gradient",
    "sharing": "shares an output's memory unlike eager",
    "strides": "gives an output other strides than eager",
}
_OF_THE_LAYOUT: dict[str | None, Watched] = {"shared_memory": "sharing", "other_strides": "strides"}
_NOTHING_SWITCHED = TrySwitches()


class FaultSearch(Search):
    def __init__(
        self, crew: Crew, arm: Recorded, row: Row, tolerance: float | None, is_update: bool
    ) -> None:
        super().__init__(crew, [arm])
        self.arm, self._row = arm, row
        self.spec: Spec = (
            replace(arm.spec, mode="inference", eval_nograd=True) if is_update else arm.spec
        )
        self.arms = [replace(arm, spec=self.spec)]
        self._tolerance = tolerance or TOLERANCES[arm.spec.amp_dtype or arm.spec.precision]
        own = arm.spec.backend
        self.stages = [*EARLIER.get(own, () if is_outside_backend(own) else ("dynamo_eager",)), own]
        causes = [one for one in decode_causes(row.causes) if one.cause == "divergence"]
        self._blamed = [path for one in causes for path in one.modules or ()]
        # The earliest backend that has the fault. Scripts are tried under it.
        self._stage = next((one.backend for one in causes if one.backend in self.stages), None)
        # Which of the check's further trials, on other sizes or values, showed the fault.
        self.trial = (row.failure_numbers or {}).get("trial")
        self._is_update = is_update
        self.fault = self._original_fault()

    @property
    def stage(self) -> str:
        return self._stage or self.stages[-1]

    def headline(self, backend: str) -> str:
        others = {"error": f"raises {self.fault.mark}", "crash": "crashes"}
        who = "Dynamo" if backend == "dynamo_eager" else f"The backend {backend}"
        return f"{who} {others.get(self.fault.kind) or _WHAT[self._watched]}"

    def begin(self) -> bool:
        """Finds a first draft that shows the fault, and the stage if the row does not say."""
        if self.take_first(self.outline.starts(self._blamed)) is None:
            return False
        if self._stage is None:
            earlier = self.try_each(self.shown[-1].draft, self.stages[:-1])
            wrong = (
                name
                for name, one in zip(self.stages, earlier, strict=False)
                if one.fault == self.fault
            )
            self._stage = next(wrong, self.stages[-1])
        return True

    def showing(self, drafts: list[Draft]) -> list[Tried | None]:
        found: list[Tried | None] = []
        errands = [self._errand(one, self.stage, _NOTHING_SWITCHED) for one in drafts]
        for draft, (tried, _) in zip(
            drafts, self.crew.do_all("trying a script", errands), strict=True
        ):
            self.unusable = tried.unusable or self.unusable
            is_same = tried.fault == self.fault
            if is_same and self._stage:
                # The stage before must be sound, or this would be a fault of that one.
                before = self.stages[: self.stages.index(self.stage)][-1:]
                pinned = replace(draft, other_sizes=tried.sizes or draft.other_sizes)
                is_same = all(one.fault != self.fault for one in self.try_each(pinned, before))
            found.append(tried if is_same else None)
        return found

    def try_each(self, draft: Draft, backends: Sequence[str]) -> list[Tried]:
        errands = [self._errand(draft, one, _NOTHING_SWITCHED) for one in backends]
        return [tried for tried, _ in self.crew.do_all("trying another stage", errands)]

    def try_switched(
        self, draft: Draft, each: Sequence[TrySwitches]
    ) -> list[tuple[Tried, list[str]]]:
        errands = [self._errand(draft, self.stage, switches) for switches in each]
        return self.crew.do_all("switching parts of the compiler off", errands)

    def script(self, shown: Shown) -> str:
        return self._script(shown.draft, self.stage)

    def run_alone(self, shown: Shown) -> str | None:
        """Returns what the script printed, if it shows the fault on its own too."""
        errand = partial(tries.run_alone, self.arm.arm, self.script(shown), [*self.arm.variables])
        ran = self.crew.do("running the script on its own", errand)
        if self.fault.kind != "error":
            # An exception exits 1 too, but before anything is printed.
            return ran.stdout.rpartition("\n")[2] if ran.exit_code == 1 else None
        is_same = ran.exit_code == 1 and self.fault.mark.split()[0] in ran.stderr
        return shown.tried.fault.message if is_same and shown.tried.fault else None

    def _errand(
        self, draft: Draft, backend: str, switches: TrySwitches
    ) -> "partial[tuple[Tried, list[str]]]":
        needs_others = self.trial is not None or self.fault.kind != "wrong"
        sizes = (
            self.parts(draft)[0].variable_sizes if needs_others and not draft.other_sizes else {}
        )
        others = [{name: new} for name, size in sizes.items() for new in other_sizes(size)]
        return partial(
            tries.try_script, self.arm.arm, self._script(draft, backend), switches, others
        )

    def _script(self, draft: Draft, backend: str) -> str:
        numbers, is_crash = self._row.failure_numbers or {}, self.fault.kind == "crash"
        times_over = numbers["error"] / numbers["bound"] if numbers.get("bound") else 1
        # That error is of a weight's change, and the script may see only the weight.
        times_over = 1 if self._is_update else times_over
        tolerance = max(self._tolerance, min(self._tolerance * times_over / _MARGIN, _LOOSEST))
        check = FaultCheck(
            f"{self.headline(backend)}. This exits 1 while it does.",
            self._watched,
            (f"code == {numbers['exit_code']:.0f}" if "exit_code" in numbers else "code < 0")
            if is_crash
            else None,
            max(_FEWEST_CALLS, int(numbers.get("call", 0))),
            tolerance,
            varies=self.trial is not None and not draft.other_sizes,
        )
        # The allocator's settings matter only to where a stray write lands.
        given = self.arm.variables.items()
        variables = {n: v for n, v in given if is_crash or not n.startswith(("MALLOC_", "GLIBC_"))}
        spec = replace(self.spec, backend=backend)
        return checking_script(self.parts(draft)[0], spec, check, variables, draft.other_sizes)

    @property
    def _watched(self) -> Watched:
        if self.fault.kind != "wrong":
            return "nothing"
        # Outside the optimizer, only a wrong gradient can change a weight wrongly.
        of_gradients = (self._row.failure_subject or "").startswith(("gradient", "change of"))
        usual: Watched = "gradients" if of_gradients and self.spec.training else "values"
        return _OF_THE_LAYOUT.get(self._row.failure, usual)

    def _original_fault(self) -> Fault:
        row = self._row
        if row.status == "accuracy_failed":
            return Fault("wrong", "", row.headline)
        if row.status == "crashed":
            return tries.crash_of(
                CaseEnded.of(Failure("crashed", row.headline, numbers=row.failure_numbers or {}))
            )
        # A row has only the class that dynamo wraps an error in.
        fault = self.crew.do(
            "raising the error again", partial(model.fault_of_the_model, self.arm.arm, None, [])
        )
        if fault is None or fault.kind != "error":
            raise IncompleteError(f"{row.model} no longer raises that error: {row.headline}")
        return fault
