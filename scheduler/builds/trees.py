"""Makes an arm's own copy of a repository, so that the user's checkout is only read."""

import atexit
import filecmp
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from benchfleet.scheduler.builds import git
from benchfleet.scheduler.builds.commands import run_to_the_end
from benchfleet.scheduler.child.protocol import BUILT_LAYOUT
from benchfleet.scheduler.worker.process.scratch import Scratch
from benchfleet.schemas.base import digest
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.tree import Tree

CHECKOUT = "{checkout}"
# It stands for the build that a package's own files describe.
USUAL_BUILD = "auto"
_LOG_LINES = 5
# A loose file of this size is linked. Smaller ones are copied, in case an arm writes to them.
_LARGE_BYTES = 1 << 20
_made: dict[Tree, Path] = {}


class DoesNotBuild(UserError):
    pass


def folder_for(tree: Tree, say: Callable[[str], None]) -> Path:
    """Returns the copy, which is made and built once. Raises DoesNotBuild."""
    if tree not in _made:
        try:
            _made[tree] = _make(tree, say)
        except OSError as error:
            raise UserError(f"cannot make a copy of {tree.home}: {error}") from error
    return _made[tree]


def refuse_unbuilt(tree: Tree) -> None:
    """Compiled code that was built from other sources would hide the change, or misreport it."""
    home = Path(tree.home)
    has_own_build = not tree.commit and any(_is_built(home / one) for one in _listing(home).loose)
    builds_from = home if tree.commit else Path(tree.beside or home)
    if tree.build or has_own_build or not (changed := _compiled_changes(_made[tree], builds_from)):
        return
    more = f" and {len(changed) - 3} more" * (len(changed) > 3)
    raise UserError(
        f"compiled code differs ({', '.join(changed[:3])}{more}), so each arm needs a build of its "
        "own. Add --build, or --build 'COMMAND'; --build true says that it needs none"
    )


def plain_name_for(folder: Path) -> Path:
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


@cache
def _scratch() -> Scratch:
    atexit.register((scratch := Scratch("benchfleet-trees-")).close)
    return scratch


@cache
def _listing(top: Path) -> git.Listing:
    return git.Listing.of(top)


def _make(tree: Tree, say: Callable[[str], None]) -> Path:
    home = Path(tree.home)
    parent = Path(tree.work_dir) if tree.work_dir and tree.commit else _scratch().new_folder("")
    folder = parent.resolve() / (tree.commit or "working-tree")
    # It names its command, so that another build is not mistaken for this one.
    built = folder.with_suffix(".built")
    if not (built.exists() and built.read_text() == (tree.build or "")):
        name = git.describe(home, tree.commit) if tree.commit else str(home)
        say(f"{'building' if tree.build else 'copying'} {name}")
        shutil.rmtree(folder, ignore_errors=True)
        if tree.commit:
            _check_out(home, tree.commit, folder, fetches_its_own=bool(tree.build))
        else:
            _copy_working_tree(home, folder)
        if tree.build:
            _build(tree.build, folder, name)
        built.write_text(tree.build or "")
    for path in tree.borrowed:
        if lacking := _lacking(home, folder, Path(path)):
            say(f"{tree.commit and tree.commit[:7]} has no {path}, so it gets the working tree's")
            for file in lacking:
                _copy(home / file, folder / file)
    # Only now, since a build would write through the links into the user's own folders.
    for source in filter(None, (tree.home, tree.beside)):
        _add_loose(Path(source), folder, parent)
    return folder


def _check_out(repository: Path, commit: str, folder: Path, fetches_its_own: bool) -> None:
    git.clone(repository, commit, folder)
    for path, its_commit in git.submodules_at(repository, commit):
        if (repository / path / ".git").exists():
            with suppress(*[UserError] * fetches_its_own):
                _check_out(repository / path, its_commit, folder / path, fetches_its_own)


def _copy_working_tree(home: Path, folder: Path) -> None:
    git.clone(home, None, folder)
    for file in _listing(home).own:
        _copy(home / file, folder / file)
    # The index is filled in, for a build or a script that asks git what it has.
    git.git(folder, "reset", "--quiet")


def _lacking(home: Path, folder: Path, path: Path) -> list[Path]:
    files = () if (folder / path).exists() else _listing(home).own
    return [file for file in files if file.is_relative_to(path)]


def _copy(file: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(file, copy, follow_symlinks=False)


def _build(command: str, folder: Path, name: str) -> None:
    if command == USUAL_BUILD:
        how = f"-m pip install --no-deps --no-build-isolation --target {BUILT_LAYOUT} ."
        how = "setup.py build_ext --inplace" if (folder / "setup.py").exists() else how
        command = f"{shlex.quote(sys.executable)} {how}"
    script = command.replace(CHECKOUT, str(plain_name_for(folder.parent) / folder.name))
    with (log := folder.with_suffix(".log")).open("wb") as output:
        shell = ["/bin/sh", "-c", script]
        code = run_to_the_end(shell, output, output, folder, git.without_git_variables())
    if code:
        tail = " / ".join(log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES:])
        raise DoesNotBuild(
            f"the build of {name} exited with code {code}: {tail}".removesuffix(": ")
        )


def _add_loose(home: Path, folder: Path, builds: Path) -> None:
    """Makes what belongs to no commit reachable, unless it was made from other sources."""
    is_stale = bool(_compiled_changes(folder, home))
    # Git also lists a folder whose entries it has listed one by one.
    for path in sorted(_listing(home).loose, key=lambda path: -len(path.parts)):
        entry, place = home / path, folder / path
        is_cache = "__pycache__" in path.parts or path.suffix == ".pyc" or _only_caches(entry)
        if is_cache or os.path.lexists(place) or builds.is_relative_to(entry):
            continue
        if is_stale and _is_built(entry):
            continue
        if entry.is_file() and not entry.is_symlink() and entry.stat().st_size < _LARGE_BYTES:
            _copy(entry, place)
        else:
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(entry)


def _only_caches(entry: Path) -> bool:
    return entry.is_dir() and (entry / "__pycache__").exists() and len([*entry.iterdir()]) == 1


def _is_built(entry: Path) -> bool:
    if entry.is_dir():
        return not git.is_environment(entry) and any(entry.rglob("*.so"))
    return entry.suffix == ".so"


def _compiled_changes(folder: Path, home: Path) -> list[str]:
    listed = {*_listing(home).own, *map(Path, git.git(folder, "ls-files", "-z").split("\0"))}
    sources = sorted(str(file) for file in listed if file.suffix in git.COMPILED_SOURCES)
    _, changed, lone = filecmp.cmpfiles(folder, home, sources, shallow=False)
    return changed + [one for one in lone if (folder / one).exists() or (home / one).exists()]
