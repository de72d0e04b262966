"""Turns requirements into exact versions, and those into an environment that is kept."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from benchfleet.scheduler.builds import environments, uv
from benchfleet.scheduler.builds.environments import Installed
from benchfleet.scheduler.worker.process.runtimes import cache_folder
from benchfleet.schemas.base import digest
from benchfleet.schemas.errors import UserError

Say = Callable[[str], None]

_KEPT_UNUSED_S = 30 * 24 * 3600
_MOST_RELEASES = 200


def kept_folder() -> Path:
    return cache_folder(os.environ).absolute() / "environments"


def name_of(pin: str) -> str:
    return canonicalize_name(Requirement(pin).name)


def resolve(base: Installed, requirements: Sequence[str], say: Say) -> list[str]:
    """Returns a pin for each package that has to change, with those that were asked for first.

    A package that rules out a new version moves too, as torchvision must with torch.
    """
    asked = [*map(_checked, requirements)]
    kept = kept_folder() / f"{_key(base, asked)}.json"
    if kept.exists() and all(map(_is_exact, asked)):
        return [str(pin) for pin in json.loads(kept.read_text())]
    with _resolver(base) as changes:
        pins, followers = changes(asked), list[str]()
        named = {name_of(pin) for pin in changes(["--no-deps", *asked])}
        while held := _held_back(base, pins, followers):
            followers += held
            # A package from a folder or an address cannot be moved by its name.
            movable = [
                one for one in followers if not base.packages[one].read_text("direct_url.json")
            ]
            with suppress(uv.CannotInstall):
                pins = changes(asked, movable)
        for name in _held_back(base, pins, []):
            say(
                f"warning: {name} stays at {base.versions[name]}, though it asks for other versions"
            )
    pins.sort(key=lambda pin: name_of(pin) not in named)
    (new := kept.with_suffix(f".{os.getpid()}")).write_text(json.dumps(pins))
    new.replace(kept)
    return pins


def python_with(base: Installed, pins: Sequence[str], say: Say) -> str:
    """Returns the interpreter of an environment that is `base` with these in place."""
    if not pins:
        return base.python
    folder = kept_folder() / _key(base, pins)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                _remove_unused()
                with temporary_environment(base, pins, say) as new:
                    new.rename(folder)
            folder.touch()
    except OSError as error:
        raise UserError(f"cannot make an environment in {folder.parent}: {error}") from error
    return str(folder / "bin/python")


@contextmanager
def temporary_environment(base: Installed, pins: Sequence[str], say: Say) -> Iterator[Path]:
    with environments.empty_environment(base, kept_folder()) as folder:
        say(f"making an environment with {', '.join(pins[:3])}{', ...' * (len(pins) > 3)}")
        # With two signs, 2.13.0 would admit 2.13.0+cpu, which is another build.
        exact = [pin if Requirement(pin).url else pin.replace("==", "===") for pin in pins]
        uv.pip_install(folder, ["--no-deps", "--compile-bytecode", *exact], say)
        environments.link_the_rest(folder, base, [*map(name_of, pins)])
        yield folder


def releases_between(base: Installed, name: str, one: str, other: str) -> list[str]:
    """Returns those that can be installed here, in the order from `one` to `other`."""
    low, high = sorted(Version(Version(version).public) for version in (one, other))
    found: list[str] = []
    with environments.empty_environment(base, kept_folder()) as empty, suppress(uv.CannotInstall):
        # uv lists no versions, but it does name the highest within a range.
        while len(found) < _MOST_RELEASES:
            (pin,) = _dry_run(empty, ["--no-deps", f"{name}>{low},<{high}"])
            found.append(str(high := Version(Version(pin.partition("==")[2]).public)))
    return found[::-1] if Version(one) < Version(other) else found


@contextmanager
def _resolver(base: Installed) -> Iterator[Callable[..., list[str]]]:
    def changes(asked: Sequence[str], followers: Sequence[str] = ()) -> list[str]:
        # Otherwise a range, or a bare name, would be met by what is installed.
        loose = (one for one in asked if not (one.startswith(("-", "/")) or _is_exact(one)))
        newest = [f"--upgrade-package={name_of(one)}" for one in loose if _is_requirement(one)]
        return _dry_run(folder, [*newest, *asked, *followers])

    with environments.empty_environment(base, kept_folder()) as folder:
        environments.link_names(folder, base)
        yield changes


def _dry_run(environment: Path, arguments: list[str]) -> list[str]:
    said = uv.pip_install(environment, ["--dry-run", *arguments])
    return [line.removeprefix(" + ") for line in said if line.startswith(" + ")]


def _held_back(base: Installed, pins: Sequence[str], known: Sequence[str]) -> list[str]:
    """Returns the unchanged packages whose requirements rule out one of the new versions."""
    changed = {*map(name_of, pins), *known}
    versions = {name_of(pin): version for pin in pins if (version := _version_in(pin))}
    return [one for one in base.packages if one not in changed and base.objections(one, versions)]


def _version_in(pin: str) -> str | None:
    if not (address := Requirement(pin).url):
        return pin.partition("==")[2]
    return unquote(Path(address).name).split("-")[1] if address.endswith(".whl") else None


def _checked(requirement: str) -> str:
    path = Path(requirement).expanduser()
    is_a_path = "/" in requirement or requirement.endswith((".whl", ".tar.gz", "."))
    if is_a_path and "://" not in requirement and " @ " not in requirement:
        if not path.exists():
            raise UserError(f"there is no {requirement} to install")
        return str(path.resolve())
    if "://" not in requirement and not _is_requirement(requirement):
        raise UserError(f"'{requirement}' is no requirement, such as torch==2.16.0, and no wheel")
    return requirement


def _is_requirement(text: str) -> bool:
    with suppress(InvalidRequirement):
        return bool(Requirement(text))
    return False


def _is_exact(text: str) -> bool:
    return text.endswith(".whl") or ("==" in text and "*" not in text)


def _key(base: Installed, requirements: Sequence[str]) -> str:
    """It changes when anything is installed in `base`, or a local wheel or folder is changed."""
    local = (Path(unquote(one.rpartition("file://")[2])) for one in requirements)
    files = [file for one in local if one.is_absolute() for file in (one, *one.rglob("*.py"))]
    files += [one for site in base.sites for one in site.glob("*.dist-info")]
    stamps = {str(one): one.stat().st_mtime_ns for one in files if one.exists()}
    return digest([[*map(str, base.sites)], [*requirements], stamps], 16)


def _remove_unused() -> None:
    for entry in kept_folder().iterdir():
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > _KEPT_UNUSED_S and entry.suffix != ".lock":
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
