"""The search itself. It knows steps only by number, and a comparison only by its finding."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from benchfleet.scheduler.builds.search import narrow

State = Literal["fast", "slow", "unsure", "unusable"]


@dataclass(frozen=True)
class Trial:
    """How one step compared with an earlier one. It is `slow` if some models got `verdict`.

    `slowed` has the ratio of each of those, if it has one.
    """

    state: State
    detail: str
    slowed: dict[str, float | None] = field(default_factory=dict)
    verdict: str = "regressed"


@dataclass(frozen=True)
class Answer:
    """The fault came with one of `suspects`: there are several if some could not be judged."""

    last_fast: int
    suspects: range
    confirmation: Trial
    verdict: str


class NothingToFind(Exception):
    def __init__(self, ends: Trial) -> None:
        super().__init__(ends.detail)
        self.ends = ends


# The earlier step, the later one, what the ends showed, and what it is for.
CompareSteps = Callable[[int, int, Trial | None, str], Trial]


def first_slow_step(steps: int, compare: CompareSteps) -> Answer:
    """Each step is set against the first, so that small changes on the way add up."""
    ends = compare(0, steps - 1, None, "ends")
    if ends.state != "slow":
        raise NothingToFind(ends)
    meaning = {"fast": False, "slow": True}
    good, bad = narrow(steps, lambda step: meaning.get(compare(0, step, ends, "search").state))
    # On fresh processes and against its neighbour, which a wrong turn on the way would not pass.
    confirmation = compare(good, bad, ends, "confirmation")
    return Answer(good, range(good + 1, bad + 1), confirmation, ends.verdict)
