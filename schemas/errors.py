"""Errors that are the user's to fix, and the exit codes of every command."""

import difflib
from collections.abc import Callable, Iterable
from enum import IntEnum

Warn = Callable[[str], None]


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


class UserError(Exception):
    """It is shown as a message, never as a traceback."""

    exit_code = ExitCode.BAD_INPUT


class IncompleteError(UserError):
    """The request was sound, but the rows that it needs are missing or cannot be stored."""

    exit_code = ExitCode.INCOMPLETE


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns the end of a message that suggests the nearest known word, if one is near."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean '{spellings[nearest[0]]}'?" if nearest else ""
