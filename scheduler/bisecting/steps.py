"""The series to be searched: interpreters, or the commits of a git range."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchfleet.scheduler.bisecting.commands import run_to_the_end
from benchfleet.schemas.base import digest
from benchfleet.schemas.errors import UserError

CHECKOUT = "{checkout}"
_LOG_LINES = 5


class DoesNotBuild(Exception):
    pass


class Steps(Protocol):
    # Oldest first.
    names: list[str]

    def describe(self, step: int) -> str: ...

    def arm(self, step: int) -> list[tuple[str, str]]:
        """Returns the step's flags for `compare`, such as ("python", PATH). Raises DoesNotBuild."""


class Interpreters:
    def __init__(self, pythons: Sequence[str]) -> None:
        self.names = list(pythons)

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
    """`arm`'s values may name the step's folder as {checkout}."""

    command: str | None
    arm: list[tuple[str, str]]
    folder: Path


class Commits:
    """Each is built in a clone of its own, so the user's repository is only ever read."""

    def __init__(
        self, repository: Path, good: str, bad: str, build: Build, say: Callable[[str], None]
    ) -> None:
        self._repository = Path(_git(repository, "rev-parse", "--show-toplevel"))
        self._build, self._say = build, say
        self._for_a_shell = _plain_name_for(build.folder)
        first, last = (self._commit(name) for name in (good, bad))
        between = ("rev-list", "--first-parent", "--ancestry-path", "--reverse", f"{first}..{last}")
        self.names = [first, *_git(self._repository, *between).split()]
        if self.names[-1] != last or first == last:
            raise UserError(f"--good {good} is not on the first-parent line before --bad {bad}")

    def describe(self, step: int) -> str:
        return _git(self._repository, "log", "-1", "--format=%h %s", self.names[step])

    def arm(self, step: int) -> list[tuple[str, str]]:
        checkout = self._build.folder / self.names[step]
        # Names its command, so that another build is not mistaken for this one.
        built, command = checkout.with_suffix(".built"), self._build.command or ""
        if not (built.exists() and built.read_text() == command):
            self._make(step, checkout)
            built.write_text(command)
        # An arm's flags are split into words as a shell would split them.
        paths = {"args": self._for_a_shell / checkout.name}
        return [
            (k, text.replace(CHECKOUT, str(paths.get(k, checkout)))) for k, text in self._build.arm
        ]

    def _commit(self, name: str) -> str:
        try:
            return _git(
                self._repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
            )
        except UserError:
            raise UserError(f"{self._repository} has no commit '{name}'") from None

    def _make(self, step: int, checkout: Path) -> None:
        self._say(f"building {self.describe(step)}")
        shutil.rmtree(checkout, ignore_errors=True)
        checkout.parent.mkdir(parents=True, exist_ok=True)
        _git(
            checkout.parent,
            "clone",
            "--shared",
            "--no-checkout",
            str(self._repository),
            checkout.name,
        )
        _git(checkout, "checkout", "--detach", self.names[step])
        if not self._build.command:
            return
        log = checkout.with_suffix(".log")
        script = self._build.command.replace(CHECKOUT, str(self._for_a_shell / checkout.name))
        with log.open("wb") as output:
            shell = ["/bin/sh", "-c", script]
            code = run_to_the_end(shell, output, output, checkout, _without_git_variables())
        if code:
            tail = " / ".join(log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES:])
            raise DoesNotBuild(f"the build exited with code {code}: {tail}".removesuffix(": "))


def _plain_name_for(folder: Path) -> Path:
    """Returns a link to the folder if a shell would split or run a part of its path.

    No quoting would do: the user's command may quote it already, or hand it to another shell. The
    link's name is the same each time, since a build that is kept may have recorded it.
    """
    name = f"benchfleet-builds-{digest([os.getuid(), str(folder)], 16)}"
    links = Path(tempfile.gettempdir(), name), Path("/tmp", name)
    plain = next(path for path in (folder, *links) if shlex.quote(str(path)) == str(path))
    if plain != folder:
        with suppress(FileExistsError):
            plain.symlink_to(folder)
        if plain.lstat().st_uid != os.getuid() or plain.resolve() != folder.resolve():
            raise UserError(f"{plain} is in the way of a link to {folder}: remove it")
    return plain


def _without_git_variables() -> dict[str, str]:
    """Git sets these inside a hook, and they would send our commands to the user's own checkout."""
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    return {name: value for name, value in os.environ.items() if name not in local}


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=_without_git_variables(), capture_output=True
        )
    except OSError as error:
        raise UserError(f"cannot run git in {folder}: {error}") from error
    if done.returncode:
        raise UserError(f"git {arguments[0]} in {folder}: {done.stderr.decode().strip()}")
    return done.stdout.decode(errors="replace").strip()
