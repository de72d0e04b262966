"""How an exception becomes a case's status and reason."""

import sys
import traceback
from unittest import SkipTest

from ...schemas.failure import Failure, FailureCode
from ...schemas.status import Status

_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "std::bad_alloc",
    # cuBLAS, cuDNN and their like allocate outside torch's allocator, and have their own words.
    "_ALLOC_FAILED",
    "_ALLOCATION_FAILED",
    "miopenStatusAllocFailed",
    "_OUT_OF_MEMORY",
    "_OUT_OF_DEVICE_MEMORY",
    "_OUT_OF_HOST_MEMORY",
)
# An exception may carry a sentence under this name, on how to put it right.
ADVICE = "_benchfleet_advice"
_LONGEST_MESSAGE = 500
_TOO_MANY_REQUESTS, _SERVER_ERRORS = 429, range(500, 600)
_CARD_IS_BUSY = ("busy or unavailable", "CUDA_ERROR_DEVICE_UNAVAILABLE")


class CaseFailure(Exception):
    """We found this failure ourselves, so it needs no traceback."""

    def __init__(self, message: str, code: FailureCode | None = None, **numbers: float) -> None:
        super().__init__(message)
        self.code, self.numbers = code, numbers


class Skip(CaseFailure):
    pass


def need_torchscript(what_for: str, remedy: str = "") -> None:
    if why_not := _without_torchscript(what_for):
        raise Skip(f"{why_not}. {remedy}" if remedy else why_not)


def _without_torchscript(what_for: str) -> str | None:
    # Not imported here, since this module must be able to report that torch cannot be.
    torch = sys.modules["torch"]
    lacks_it = not hasattr(torch.jit, "script")
    return (
        f"torch {torch.__version__} has no TorchScript, which {what_for} needs"
        if lacks_it
        else None
    )


def _asks_for_torchscript(error: Exception) -> bool:
    if isinstance(error, ImportError):
        return (error.name or "").startswith("torch.jit")
    return isinstance(error, AttributeError) and error.obj is sys.modules.get("torch.jit", ...)


def failure_for(error: Exception) -> Failure:
    # Where an interpreter keeps it for a debugger.
    sys.last_value = error
    if answer := _answer_of_a_busy_server(error):
        message = f"a download was answered with {answer}; --resume tries it again"
        return Failure("not_run", message, "unavailable", type(error).__name__)
    # A model's code cannot import ours, so this is how it asks to be skipped.
    if isinstance(error, SkipTest):
        return Failure("skipped", str(error))
    if isinstance(error, CaseFailure):
        status: Status = "skipped" if isinstance(error, Skip) else "failed"
        return Failure(status, str(error), error.code, None, error.numbers)
    traceback.print_exception(error)
    if _asks_for_torchscript(error) and (why_not := _without_torchscript("the model")):
        return Failure("skipped", why_not)
    causes, message = _causes(error), describe_error(error)
    subject = type(error).__name__
    # A library that imports lazily hides what really went wrong.
    if isinstance(error, ImportError) and len(causes) > 1:
        message = f"{describe_error(causes[-1])}, and so {message}"
    if advice := vars(error).get(ADVICE):
        message = f"{message.rstrip('.')}. {advice}"
    if any(map(_ran_out_of_memory, causes)):
        return Failure("oom", message, subject=subject)
    if any(_says(cause, _CARD_IS_BUSY) for cause in causes):
        return Failure("crashed", message, "crowded", subject)
    return Failure("failed", message, "exception", subject)


def _answer_of_a_busy_server(error: Exception) -> str | None:
    """A hub that limits its rate, or is down, says nothing of the model."""
    for cause in _causes(error):
        # Only an error's own fields are read, since a property of the model's could raise.
        fields = vars(cause)
        is_urllibs = type(cause).__module__ == "urllib.error"
        status = getattr(fields.get("response"), "status_code", is_urllibs and fields.get("code"))
        if isinstance(status, int) and (status == _TOO_MANY_REQUESTS or status in _SERVER_ERRORS):
            return f"status {status} ({describe_error(cause)})"
    return None


def describe_error(error: BaseException) -> str:
    paragraph = _message(error).strip().partition("\n\n")[0]
    text = " ".join(paragraph.split())
    # Between words, since half of a secret could not be recognised and masked.
    text = text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE].rpartition(" ")[0]
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def _message(error: BaseException) -> str:
    # Unlike str(), this survives an exception whose own __str__ raises.
    return str(traceback.TracebackException.from_exception(error, limit=0))


def _causes(error: BaseException) -> list[BaseException]:
    """Dynamo wraps what a compiler raised, so the causes count too."""
    causes = [error]
    while (cause := causes[-1].__cause__) is not None and not any(cause is c for c in causes):
        causes.append(cause)
    return causes


def _ran_out_of_memory(error: BaseException) -> bool:
    by_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return by_type or _says(error, _OUT_OF_MEMORY)


def _says(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError) and any(words in _message(error) for words in phrases)
