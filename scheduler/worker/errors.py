"""The ways in which a case can end before its scenario does."""

import signal
from typing import Any, Self

from benchfleet.schemas.failure import Failure, FailureCode
from benchfleet.schemas.status import Status


class CaseEnded(Exception):
    """The case ended through the model's own doing."""

    def __init__(
        self,
        status: Status,
        message: str,
        code: FailureCode | None = None,
        subject: str | None = None,
        numbers: dict[str, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self._facts = status, (code, subject, numbers or {})

    @classmethod
    def of(cls, failure: Failure) -> Self:
        return cls(failure.status, failure.message, failure.code, failure.subject, failure.numbers)

    @property
    def failure(self) -> Failure:
        return Failure(self.status, str(self), *self._facts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, str(self), *self._facts)


class CaseRaised(CaseEnded):
    """A command raised an exception. Its process is alive, and takes further commands."""


class InfrastructureFault(Exception):
    """It is no fault of the model's, so the case is worth another attempt."""

    # On several devices, the one whose worker it befell.
    rank = 0


class Crowded(InfrastructureFault):
    """Another process has the card, or the memory, that the case needs."""


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')} ({signal.strsignal(-code)})"
