"""Reads a user's repository. Nothing here writes to it."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchfleet.schemas.errors import UserError

# Python cannot run these until something has built them.
COMPILED_SOURCES = {".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".hip", ".mm"}
COMPILED_SOURCES |= {".pyx", ".pxd", ".rs", ".f90"}
_CODE = {".py", *COMPILED_SOURCES}


def git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=without_git_variables(), capture_output=True
        )
    except OSError as error:
        raise UserError(f"cannot run git in {folder}: {error}") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise UserError(f"git {arguments[0]} in {folder}: {said}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def without_git_variables() -> dict[str, str]:
    """Git sets these inside a hook, and they would send our commands to the user's own checkout."""
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    return {name: value for name, value in os.environ.items() if name not in local}


def top_of(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel"))


def checkout_holding(folder: Path) -> Path | None:
    with suppress(UserError):
        return top_of(folder)
    return None


def head_at(folder: Path) -> str | None:
    with suppress(UserError):
        return git(folder, "rev-parse", "--verify", "HEAD")
    return None


def commit_of(repository: Path, name: str) -> str:
    def verified(name: str) -> str | None:
        with suppress(UserError):
            return git(repository, "rev-parse", "--verify", "--end-of-options", name + "^{commit}")
        return None

    if commit := verified(name):
        return commit
    hint = ""
    if verified(f"origin/{name}"):
        hint = f"; did you mean origin/{name}?"
    elif git(repository, "rev-parse", "--is-shallow-repository") == "true":
        hint = ". It is a shallow clone, so fetch that commit first"
    raise UserError(f"{repository} has no commit '{name}'{hint}")


def describe(repository: Path, commit: str) -> str:
    return git(repository, "log", "-1", "--format=%h %s", commit)


def worktrees_of(repository: Path) -> list[str]:
    lines = git(repository, "worktree", "list", "--porcelain").split("\n")
    return [line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")]


def clone(repository: Path, commit: str | None, folder: Path) -> None:
    """The clone borrows the repository's objects. Without a commit, it is given no files."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    git(folder.parent, "clone", "--shared", "--no-checkout", "--", str(repository), folder.name)
    if (shallow := repository / git(repository, "rev-parse", "--git-path", "shallow")).exists():
        # Git shares nothing from a shallow clone, and copies only what its branches reach.
        (folder / ".git/objects/info/alternates").write_text(f"{shallow.parent}/objects\n")
        (folder / ".git/shallow").write_bytes(shallow.read_bytes())
    if commit:
        git(folder, "checkout", "--detach", commit)


def submodules_at(repository: Path, commit: str) -> Iterator[tuple[str, str]]:
    """Yields each one's path and commit."""
    for line in git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
        about, _, path = line.partition("\t")
        if about.startswith("160000"):
            yield path, about.split()[2]


@dataclass
class Listing:
    """A checkout's entries, by their paths from its top."""

    # Tracked files, and code that is yet to be added.
    own: list[Path] = field(default_factory=list)
    # Files and folders that belong to no commit, such as checkpoints, data and build outputs.
    loose: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, top: Path) -> "Listing":
        listing = cls()
        listing._add(top, Path())
        return listing

    def _add(self, top: Path, inside: Path) -> None:
        def listed(*flags: str) -> list[Path]:
            names = git(top / inside, "--literal-pathspecs", "ls-files", "-z", *flags).split("\0")
            return [inside / name for name in dict.fromkeys(names) if name]

        for entry in listed():
            if (top / entry / ".git").exists() and not (top / entry).is_symlink():
                self._add(top, entry)
            elif (top / entry).is_file() or (top / entry).is_symlink():
                self.own.append(entry)
        others = ("--others", "--exclude-standard")
        for entry in listed(*others, "--directory", "--no-empty-directory"):
            if _holds_code(top / entry):
                files = listed(*others, "--", str(entry.relative_to(inside)))
                for file in files:
                    (self.own if file.suffix in _CODE else self.loose).append(file)
            else:
                self.loose.append(entry)
        self.loose += listed(*others, "--ignored", "--directory")


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _holds_code(entry: Path) -> bool:
    if entry.is_symlink() or not entry.is_dir():
        return entry.suffix in _CODE
    is_foreign = is_environment(entry) or (entry / ".git").exists()
    return not is_foreign and any(file.suffix in _CODE for file in entry.rglob("*"))
