"""Finds models by name, and reads their metadata. Never imports a model's code."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from benchfleet.model_zoo import adapters, operators, upstream
from benchfleet.model_zoo.checkout import Checkout
from benchfleet.model_zoo.folders import (
    BUILT_IN_JOBS,
    BUILT_IN_MODELS,
    CANARIES,
    CHECKOUT_PACKAGE,
    METADATA_FILE,
    checkout_around,
    model_folders,
)
from benchfleet.model_zoo.skips import AS_LISTED, Skips
from benchfleet.schemas.case import Model
from benchfleet.schemas.errors import UserError, Warn, did_you_mean
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.text import as_utf8, printable
from benchfleet.schemas.validation import Problem, check_file

_PROBLEMS_IN_A_ROW = 20


class UnknownModelError(UserError):
    """No zoo that was given has a model of that name."""


def misnamed(folder: Path) -> list[Problem]:
    if printable(folder.name) == folder.name:
        return []
    cause = "the folder's name has a control character, or is not UTF-8: rename it"
    return [Problem(printable(str(folder)), "", cause)]


class Catalogue:
    """The built-in models and those of the user's zoos. A later zoo shadows an earlier."""

    def __init__(
        self,
        zoos: Iterable[str],
        warn: Warn,
        skips: Skips = AS_LISTED,
        baseline_zoos: Collection[str] = (),
    ) -> None:
        self._warn, self._skips = warn, skips
        self._unstated = Metadata()
        self._checkouts: dict[Path, Checkout] = {}
        self._jobs = {folder.name: folder for folder in model_folders(BUILT_IN_JOBS)}
        self._folders = {folder.name: folder for folder in model_folders(BUILT_IN_MODELS)}
        self._zoo_of: dict[str, str | None] = dict.fromkeys(self._folders)
        # A checkout's canaries that run only if they are named, each with its zoo.
        self._canaries: dict[str, tuple[Path, str]] = {}
        for zoo in zoos:
            for folder in self._folders_with_canaries(zoo):
                name = printable(folder.name)
                earlier = self._zoo_of.get(name)
                # The arms of a comparison are meant to have the same names.
                is_other_arm = earlier in baseline_zoos and zoo not in baseline_zoos
                if earlier not in (None, zoo) and not is_other_arm:
                    warn(f"{name} in {zoo} shadows the one in {earlier}")
                self._folders[name], self._zoo_of[name] = folder, zoo

    @property
    def names(self) -> list[str]:
        """Returns the names that a pattern can match. Jobs and operators must be named in full."""
        return sorted(self._zoo_of)

    @property
    def users_own(self) -> list[str]:
        return [name for name in self.names if self._zoo_of[name] is not None]

    def read(self, name: str) -> Model:
        if model := self.find(name):
            return model
        known = [*self._zoo_of, *self._jobs, *upstream.names()]
        hint = did_you_mean(name, known) or "; `benchfleet list` shows them, and --zoo adds more"
        raise UnknownModelError(f"no model is called '{name}'{hint}")

    def find(self, name: str) -> Model | None:
        if name in self._folders:
            return self._from_zoo(self._folders[name], self._zoo_of[name])
        if name in self._jobs:
            return self._from_folder(self._jobs[name], shared_folder=f"{BUILT_IN_JOBS.name}/{name}")
        if name in self._canaries:
            return self._from_zoo(*self._canaries[name])
        return (
            adapters.model_called(name)
            or operators.model_called(name)
            or upstream.model_called(name, self._skips)
        )

    def _folders_with_canaries(self, zoo: str) -> list[Path]:
        folders = _folders_of(zoo)
        is_all_models = Path(zoo).resolve().name == "models"
        root = next(filter(None, map(checkout_around, folders)), None) if is_all_models else None
        if root is None or self._skips.as_pytest:
            return folders
        taken = {folder.name for folder in folders}
        for folder, is_listed in self._checkout(root).canaries().items():
            if not is_listed:
                self._canaries[folder.name] = folder, zoo
            elif folder.name not in taken:
                folders.append(folder)
        return folders

    def _checkout(self, root: Path) -> Checkout:
        if root not in self._checkouts:
            self._checkouts[root] = Checkout(root, self._warn)
        return self._checkouts[root]

    def _from_zoo(self, folder: Path, zoo: str | None) -> Model:
        if zoo and folder.parent.name == CANARIES and Path(zoo).resolve().name == "models":
            return self._from_folder(folder, zoo=zoo, shared_folder=f"../{CANARIES}/{folder.name}")
        return self._from_folder(folder, zoo=zoo)

    def _from_folder(self, folder: Path, **place: Any) -> Model:
        """Unusable metadata is recorded, not raised, so that the other models still run."""
        path, metadata = folder / METADATA_FILE, self._unstated
        if problems := misnamed(folder):
            return Model(name=printable(folder.name), problem=str(problems[0]), **place)
        if path.exists():
            checked = check_file(path, Metadata)
            if checked.value is None:
                problem = "; ".join(map(str, checked.problems[:_PROBLEMS_IN_A_ROW]))
                return Model(name=folder.name, problem=problem, **place)
            checked.warn_of_ignored(self._warn)
            metadata = checked.value
        elif (near_miss := path.with_suffix(".yml")).exists():
            self._warn(f"{near_miss} is ignored: the file must be called {METADATA_FILE}")
        if root := checkout_around(folder):
            metadata = self._checkout(root).amend(folder.name, metadata, self._skips)
            place["loader"] = "torchbench"
        return Model(name=folder.name, metadata=metadata, **place)


def _folders_of(zoo: str) -> list[Path]:
    if as_utf8(zoo) != zoo:
        raise UserError(f"--zoo {as_utf8(zoo)}: a plan needs a path that is UTF-8")
    if Path(zoo).is_file():
        raise UserError(f"--zoo {zoo} is a file: give its folder, {Path(zoo).parent}")
    if not Path(zoo).is_dir():
        # Under `ray submit` the current folder is not the one that the user expects.
        where = "" if Path(zoo).is_absolute() else f" in {Path.cwd()}"
        raise UserError(f"--zoo {zoo}: no such folder{where}")
    if (inner := Path(zoo, CHECKOUT_PACKAGE, "models")).is_dir():
        raise UserError(f"--zoo {zoo} is a TorchBench checkout: give {inner}")
    if folders := model_folders(Path(zoo).resolve()):
        return folders
    raise UserError(f"--zoo {zoo}: no folder in it has a model.py or a {METADATA_FILE}")
