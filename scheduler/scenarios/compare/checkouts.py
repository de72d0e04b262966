"""Notices an arm that ran code from outside its own checkout, as an editable install causes.

Both arms then time the same code, and would pass whatever the change was.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchfleet.scheduler.worker.attempt import Attempt

ARM_NAMES = ("baseline", "candidate")
# Where a checkout may keep its packages.
_LAYOUTS = ("", "src", "python", "lib")


@dataclass(frozen=True)
class ArmCode:
    zoo: Path | None
    python_path: list[Path]
    # A file of each top-level package that it imported.
    packages: dict[str, Path]

    @classmethod
    def of(cls, attempt: Attempt, environment: dict[str, str]) -> "ArmCode":
        start, zoo = attempt.setup.config.working_folder, attempt.model.zoo
        entries = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        return cls(
            (start / zoo).resolve() if zoo else None,
            [Path(entry).resolve() for entry in entries],
            {name: Path(file) for name, file in attempt.imports.packages.items()},
        )


def stray_import(arms: Sequence[ArmCode]) -> str | None:
    """Says what is wrong and how to put it right, unless each arm ran its own code."""
    roots = _checkouts(*arms)
    for side, arm in enumerate(arms):
        other, own, theirs = arms[1 - side], roots[side], roots[1 - side]
        for package, file in arm.packages.items():
            owner = _owner(file, [*own, *theirs])
            if owner in own or (arm.zoo and _owner(file, [arm.zoo])):
                continue
            copy, their_copy = (_copy_in(one, package, file) for one in (own, theirs))
            if owner and (_is_apart(own, owner) if own else arm.packages == other.packages):
                where = f"the {ARM_NAMES[1 - side]}'s checkout"
            elif copy and other.packages.get(package) == file and _differ(copy, their_copy, file):
                where = "outside its own checkout"
            else:
                continue
            folder = copy.parent if copy else "FOLDER"
            return (
                f"the {ARM_NAMES[side]} imported {package} from {where}: {file}. For it to run "
                f"its own code, add --{ARM_NAMES[side]}-env PYTHONPATH={folder}"
            )
    return None


def _checkouts(old: ArmCode, new: ArmCode) -> list[list[Path]]:
    """Returns, for each arm, the folders that hold its own code and not the other's."""
    roots = [
        [entry for entry in arm.python_path if entry not in other.python_path]
        for arm, other in ((old, new), (new, old))
    ]
    if old.zoo and new.zoo and old.zoo != new.zoo:
        around = _around_zoos(old.zoo, new.zoo)
        # An entry that leads into the other arm's checkout does not make that its own.
        roots = [
            [root, *(one for one in entries if _owner(one, around) in (root, None))]
            for root, entries in zip(around, roots, strict=True)
        ]
    return roots


def _around_zoos(old: Path, new: Path) -> list[Path]:
    repositories = _repository(old), _repository(new)
    # Two copies of a tree have the zoo at the same place in each.
    while old.name == new.name:
        old, new = old.parent, new.parent
    if repositories[0] == repositories[1]:
        return [old, new]
    return [repositories[0] or old, repositories[1] or new]


def _repository(folder: Path) -> Path | None:
    return next((one for one in (folder, *folder.parents) if (one / ".git").exists()), None)


def _owner(file: Path, roots: list[Path]) -> Path | None:
    """The innermost root wins, since a worktree may lie inside its repository."""
    if "site-packages" in file.parts:
        return None
    return max(filter(file.is_relative_to, roots), key=lambda root: len(root.parts), default=None)


def _is_apart(own: list[Path], theirs: Path) -> bool:
    """A folder that only happens to hold both zoos may hold what they are meant to share."""
    return any(_repository(one) == one or not one.is_relative_to(theirs) for one in own)


def _copy_in(roots: list[Path], package: str, file: Path) -> Path | None:
    """Returns a checkout's own copy of a package: its folder, or its one file."""
    loaded = _package_at(file, package)
    for copy in (root / layout / loaded.name for root in roots for layout in _LAYOUTS):
        if copy.is_file():
            return copy
        # A folder of the same name, such as `datasets`, may be something else altogether.
        names = [one.name for one in loaded.glob("*.py")] if copy.is_dir() else []
        if 2 * sum((copy / name).exists() for name in names) > len(names):
            return copy
    return None


def _package_at(file: Path, package: str) -> Path:
    return next((folder for folder in file.parents if folder.name == package), file)


def _differ(copy: Path, their_copy: Path | None, file: Path) -> bool:
    """Says whether there was a change to be timed."""

    def content(place: Path) -> dict[Path, bytes]:
        files = place.rglob("*.py") if place.is_dir() else [place]
        return {one.relative_to(place): one.read_bytes() for one in files if one.is_file()}

    return content(copy) != content(their_copy or _package_at(file, copy.name))
