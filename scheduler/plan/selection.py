"""Which models a request selects."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass

from benchfleet.model_zoo import operators
from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.model_zoo.suites import command_models
from benchfleet.schemas.case import Model
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.setting import Setting
from benchfleet.schemas.suite import Suite


@dataclass(frozen=True)
class Filters:
    """These are upstream's -k, -x and --exclude-exact. The first two are regular expressions."""

    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    drop_exact: tuple[str, ...] = ()
    keep_exact: tuple[str, ...] = ()

    def allow(self, name: str) -> bool:
        return (
            (not self.keep or _found(self.keep, name))
            and not _found(self.drop, name)
            and name not in self.drop_exact
            and (not self.keep_exact or name in self.keep_exact)
        )


class Selection:
    """It takes the named models, else the suite's, else those of the user's zoos, else all."""

    def __init__(
        self,
        catalogue: Catalogue,
        suite: Suite,
        suite_file: str | None,
        settings: Sequence[Setting],
        named: Sequence[str] = (),
    ) -> None:
        self._catalogue = catalogue
        self._read = {model.name: model for model in command_models(suite, suite_file or "")}
        if named:
            self.names = sorted({self.read(name).name for name in named})
            return
        if suite.operators:
            self._read |= {model.name: model for model in _operators(suite, settings)}
        names = {*self._read, *(n for pattern in suite.models or () for n in self._match(pattern))}
        if not (suite.models or suite.operators or suite.commands):
            names = set(catalogue.users_own or catalogue.names)
        excluded = {name for pattern in suite.exclude for name in fnmatch.filter(names, pattern)}
        self.names = sorted(names - excluded)

    def read(self, name: str) -> Model:
        """A model is read only when needed, so that one that is filtered out raises no warning."""
        if name not in self._read:
            model = self._catalogue.read(name)
            self._read[name] = self._read[model.name] = model
        return self._read[name]

    def _match(self, pattern: str) -> list[str]:
        known = self._catalogue.names
        if pattern in known:
            return [pattern]
        return fnmatch.filter(known, pattern) or [self.read(pattern).name]


def _operators(suite: Suite, settings: Sequence[Setting]) -> list[Model]:
    assert suite.operators is not None
    # The device is part of an operator's name, so it cannot be left to the worker.
    devices = dict.fromkeys(setting.device or "cpu" for setting in settings)
    return operators.models(suite.operators, devices, {setting.mode for setting in settings})


def _found(patterns: tuple[str, ...], name: str) -> bool:
    try:
        return any(re.search(pattern, name, re.IGNORECASE) for pattern in patterns)
    except re.error as error:
        raise UserError(f"{error.pattern!r} is not a regular expression: {error.msg}") from error
