"""The errands that need the user's model: writing it down, and having it fail again."""

from collections.abc import Callable
from dataclasses import dataclass

from benchfleet.scheduler.child.protocol import Commands, Spec, Versions
from benchfleet.scheduler.scenarios.compare.scenario import Pairs
from benchfleet.scheduler.scenarios.reducing.tries import crash_of
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded, CaseRaised
from benchfleet.scheduler.worker.host.speed_variables import WITHHELD, speed_variables
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.masking import MASK, mask_variable
from benchfleet.schemas.reduction import Fault, ModelListing, TrySwitches

# A compiler may make its first compile's mistake only when it compiles again.
_STEPS = 5
# These name the user's folders or a pipe of ours, or are set by the script in another way.
_LEFT_OUT = ("PYTHONPATH", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Recorded:
    """An arm as the worker ran it. A case that is no comparison has one."""

    listing: ModelListing
    arm: Arm
    spec: Spec
    python: str
    versions: Versions
    variables: dict[str, str]
    tools: dict[str, str]


def arms_of(attempt: Attempt) -> list[Arm]:
    if (comparison := attempt.setup.config.comparison) is None:
        return [Arm()]
    return [*map(Pairs(attempt).with_packages, comparison.arms)]


def record(side: int, write_down: Callable[[Commands], ModelListing], attempt: Attempt) -> Recorded:
    part = Attempt(attempt.setup, attempt.assignment, arm := arms_of(attempt)[side])
    part.supervision = attempt.supervision
    with part.loaded() as process:
        listing, parent = write_down(process.commands), process.parent
        found = speed_variables(parent.launch.environment) | part.setting.env
        variables = {
            name: value
            for name, value in found.items()
            if not (name in _LEFT_OUT or value == WITHHELD or MASK in mask_variable(name, value))
        }
        tools = attempt.setup.environment(part.runtime, process).tools
        versions, python = parent.wait_until_warm().versions, part.runtime.python
        return Recorded(listing, arm, part.spec(), python, versions, variables, tools)


def fault_of_the_model(
    arm: Arm, trial: float | None, settings: list[str], attempt: Attempt
) -> Fault | None:
    """Runs the case again. Of its further trials, an accuracy check makes that one if given."""
    part = Attempt(attempt.setup, attempt.assignment, arm)
    part.supervision = attempt.supervision
    try:
        with part.loaded(only_trial=None if trial is None else int(trial)) as process:
            process.commands.switch(TrySwitches(settings))
            try:
                return _run(part, process.commands)
            except CaseRaised:
                return process.commands.last_error()
    except CaseEnded as ended:
        if ended.status != "crashed":
            raise
        return crash_of(ended)


def _run(attempt: Attempt, commands: Commands) -> Fault | None:
    if attempt.setting.kind == "accuracy":
        mismatch = commands.check_accuracy(attempt.resolved.tolerance).mismatch
        return Fault("wrong", "", mismatch.message) if mismatch else None
    commands.first_call()
    commands.time_block("backend", _STEPS)
    return None
