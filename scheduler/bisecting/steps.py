"""The series to be searched: interpreters, or the commits of a git range."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchfleet.scheduler.builds import git, trees
from benchfleet.scheduler.builds.trees import CHECKOUT, DoesNotBuild
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.tree import Tree


class Steps(Protocol):
    # Oldest first.
    names: list[str]
    # Flags that every comparison of them needs.
    flags: list[str]

    def describe(self, step: int) -> str: ...

    def arm(self, step: int) -> list[tuple[str, str]]:
        """Returns the step's flags for `compare`, such as ("python", PATH). Raises DoesNotBuild."""


class Interpreters:
    def __init__(self, pythons: Sequence[str]) -> None:
        self.names, self.flags = list(pythons), list[str]()

    def describe(self, step: int) -> str:
        return self.names[step]

    def arm(self, step: int) -> list[tuple[str, str]]:
        python = self.names[step]
        if not shutil.which(python):
            raise DoesNotBuild("there is no such program")
        done = subprocess.run(
            [python, "-c", "import torch"], capture_output=True, text=True, cwd="/"
        )
        if done.returncode:
            raise DoesNotBuild(done.stderr.strip().rpartition("\n")[2] or "it cannot import torch")
        return [("python", python)]


@dataclass(frozen=True)
class Build:
    """`arm`'s values may name the step's folder as {checkout}. Else it is a plain commit."""

    command: str | None
    arm: list[tuple[str, str]]
    folder: Path


class Commits:
    """Each is built in a clone of its own, so the user's repository is only ever read."""

    def __init__(
        self, repository: Path, good: str, bad: str, build: Build, say: Callable[[str], None]
    ) -> None:
        self._home, self._build, self._say = git.top_of(repository), build, say
        first, last = (git.commit_of(self._home, name) for name in (good, bad))
        between = ("rev-list", "--first-parent", "--ancestry-path", "--reverse", f"{first}..{last}")
        self.names = [first, *git.git(self._home, *between).split()]
        if self.names[-1] != last or first == last:
            raise UserError(f"--good {good} is not on the first-parent line before --bad {bad}")
        self._is_plain = not any(CHECKOUT in value for _, value in build.arm)
        shared = {"repo": self._home, "work-dir": build.folder, "build": build.command}
        self.flags = [
            f"--{key}={value}" for key, value in shared.items() if value and self._is_plain
        ]

    def describe(self, step: int) -> str:
        return git.describe(self._home, self.names[step])

    def arm(self, step: int) -> list[tuple[str, str]]:
        build, commit = self._build, self.names[step]
        tree = Tree(
            home=str(self._home), commit=commit, build=build.command, work_dir=str(build.folder)
        )
        checkout = trees.folder_for(tree, self._say)
        if self._is_plain:
            return [("commit", commit), *build.arm]
        # An arm's flags are split into words as a shell would split them.
        paths = {"args": trees.plain_name_for(checkout.parent) / checkout.name}
        return [(k, text.replace(CHECKOUT, str(paths.get(k, checkout)))) for k, text in build.arm]
