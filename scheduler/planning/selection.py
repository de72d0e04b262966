"""Which models a request selects."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass

from schemas.errors import UserError, did_you_mean
from schemas.suite import Suite


@dataclass(frozen=True)
class Filters:
    """Upstream's -k, -x and --exclude-exact: the first two are regular expressions."""

    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    drop_exact: tuple[str, ...] = ()

    def allow(self, name: str) -> bool:
        return (
            (not self.keep or _found(self.keep, name))
            and not _found(self.drop, name)
            and name not in self.drop_exact
        )


def select_models(zoo_of: Mapping[str, str | None], suite: Suite, named: list[str]) -> list[str]:
    """The named models, else the suite's, else those of the user's zoos, else all. Sorted."""
    if named:
        return sorted({_known(name, zoo_of) for name in named})
    if suite.models:
        selected = {name for pattern in suite.models for name in _matching(pattern, zoo_of)}
    else:
        selected = {name for name, zoo in zoo_of.items() if zoo is not None} or set(zoo_of)
    excluded = {name for pattern in suite.exclude for name in fnmatch.filter(selected, pattern)}
    return sorted(selected - excluded)


def _known(name: str, known: Mapping[str, object]) -> str:
    if name not in known:
        hint = did_you_mean(name, known) or "; `benchfleet list` shows them, and --zoo adds more"
        raise UserError(f"no model is called '{name}'{hint}")
    return name


def _matching(pattern: str, known: Mapping[str, object]) -> list[str]:
    if pattern in known:
        return [pattern]
    return fnmatch.filter(known, pattern) or [_known(pattern, known)]


def _found(patterns: tuple[str, ...], name: str) -> bool:
    try:
        return any(re.search(pattern, name, re.IGNORECASE) for pattern in patterns)
    except re.error as error:
        raise UserError(f"{error.pattern!r} is not a regular expression: {error.msg}") from error
