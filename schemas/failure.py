"""Why a case did not end `ok`. A case process imports this too, so it needs no package."""

from dataclasses import dataclass, field
from typing import Literal

from .status import Status

# fmt: off
FailureCode = Literal[
    # It was skipped, or never ran.
    "refused", "not_reached",
    # The model's code, or the backend, went wrong.
    "exception", "error", "no_backend", "no_graph", "recompiled", "diverged",
    # Its process was ended.
    "signal", "exit", "time_limit", "memory_limit", "out_of_memory", "infrastructure", "crowded",
    # The accuracy check failed.
    "mismatch", "eager_nan", "eager_varies", "nothing_compared", "idle_amp", "copies_differ",
    "shared_memory", "other_strides",
]
# fmt: on

_USUAL_CODES: dict[str, FailureCode] = {
    "skipped": "refused",
    "not_run": "not_reached",
    "failed": "error",
    "crashed": "infrastructure",
    "timeout": "time_limit",
    "oom": "out_of_memory",
    "accuracy_failed": "mismatch",
}


@dataclass(frozen=True)
class Failure:
    """The `message` is for people. What a program needs to know is in the other fields."""

    status: Status
    message: str
    # None stands for the usual one for that status.
    given_code: FailureCode | None = None
    # What it is about, such as an exception's class or the name of a wrong value.
    subject: str | None = None
    numbers: dict[str, float] = field(default_factory=dict)

    @property
    def code(self) -> FailureCode:
        return self.given_code or _USUAL_CODES[self.status]
