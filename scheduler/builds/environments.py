"""Makes an environment that is an existing one with some packages replaced.

Its files are links to the existing one's, so it costs little room. An installer never runs in it
once they are there, since it might write through them.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from benchfleet.schemas.errors import UserError

_DESCRIBE = (
    "import json, sys; "
    "sites = [one for one in sys.path if one.endswith(('site-packages', 'dist-packages'))]; "
    "print(json.dumps([sites, sys.implementation.cache_tag]))"
)


@dataclass(frozen=True)
class Installed:
    """What an interpreter has. `cache_tag` is the same for two whose packages can be mixed."""

    python: str
    sites: list[Path]
    cache_tag: str

    @classmethod
    def of(cls, python: str) -> Self:
        try:
            said = subprocess.check_output([python, "-E", "-c", _DESCRIBE], cwd="/", text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise UserError(f"cannot ask {python} what it has installed: {error}") from error
        sites, cache_tag = json.loads(said.splitlines()[-1])
        return cls(python, [site for site in map(Path, sites) if site.is_dir()], cache_tag)

    @cached_property
    def every_copy(self) -> list[tuple[str, Distribution]]:
        """Of two copies of a package, the one that is imported comes first."""
        found = distributions(path=[*map(str, self.sites)])
        return [(canonicalize_name(one.name), one) for one in found if one.name]

    @cached_property
    def packages(self) -> dict[str, Distribution]:
        return dict(reversed(self.every_copy))

    @cached_property
    def versions(self) -> dict[str, str]:
        return {name: one.version for name, one in sorted(self.packages.items())}

    def needs(self, name: str) -> dict[str, Requirement]:
        """Returns what a package requires here, without its extras."""
        found: dict[str, Requirement] = {}
        for text in self.packages[name].requires or () if name in self.packages else ():
            with suppress(InvalidRequirement):
                one = Requirement(text)
                if not one.marker or one.marker.evaluate({"extra": ""}):
                    found[canonicalize_name(one.name)] = one
        return found

    def objections(self, name: str, versions: Mapping[str, str | None]) -> list[str]:
        """Returns the packages whose given version, or absence, this one rules out."""
        return [
            other
            for other, wanted in self.needs(name).items()
            if other in versions
            if not ((version := versions[other]) and wanted.specifier.contains(version, True))
        ]


@contextmanager
def empty_environment(base: Installed, parent: Path) -> Iterator[Path]:
    """It is removed afterwards, unless it has been moved."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".new-", dir=parent))
    try:
        subprocess.run([base.python, "-I", "-m", "venv", "--without-pip", folder], check=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def link_names(folder: Path, base: Installed) -> None:
    """Makes the environment look like `base` to a resolver, without any of its code."""
    for name, package in base.packages.items():
        about = _site_of(folder) / f"{name.replace('-', '_')}-{package.version}.dist-info"
        about.mkdir()
        for file, older in (("METADATA", "PKG-INFO"), ("direct_url.json", ""), ("WHEEL", "")):
            if text := package.read_text(file) or package.read_text(older or file):
                (about / file).write_text(text, encoding="utf-8")


def link_packages(folder: Path, donor: Installed, names: Collection[str]) -> None:
    link = _linker(folder, donor)
    for package in filter(None, map(donor.packages.get, names)):
        for file in _files_of(package):
            link(file, Path(str(package.locate_file(""))))


def link_the_rest(folder: Path, base: Installed, without: Collection[str]) -> None:
    """Adds all else that `base` has, whether or not an installer put it there."""
    link, dropped, beyond = _linker(folder, base), set[str](), []
    for name, package in base.every_copy:
        if name in without or package is not base.packages[name]:
            dropped.update(_files_of(package))
        else:
            site = Path(str(package.locate_file("")))
            beyond += [(one, site) for one in _files_of(package) if not one.startswith(str(site))]
    for site in base.sites:
        for place, folders, files in os.walk(site, followlinks=True):
            folders[:] = (one for one in folders if one != "__pycache__")
            for file in {f"{place}/{name}" for name in files} - dropped:
                link(file, site)
    for file, site in beyond:
        link(file, site)


def _site_of(folder: Path) -> Path:
    return next(folder.glob("lib/*/site-packages"))


def _files_of(package: Distribution) -> list[str]:
    site = package.locate_file("")
    files = (os.path.normpath(f"{site}/{file}") for file in package.files or ())
    return [file for file in files if "/__pycache__/" not in file]


def _linker(folder: Path, source: Installed) -> Callable[[str, Path], None]:
    """Folders are never linked, since a library finds its neighbours by climbing out of its own."""
    site, made = _site_of(folder), set[Path]()

    def link_one(file: Path, place: Path) -> None:
        if place.parent not in made:
            place.parent.mkdir(parents=True, exist_ok=True)
            made.add(place.parent)
        with suppress(FileExistsError, FileNotFoundError):
            try:
                place.hardlink_to(file.resolve() if file.is_symlink() else file)
            except (FileExistsError, FileNotFoundError):
                raise
            except OSError:
                # It is on another disk, or is another user's.
                place.symlink_to(file)

    def link(name: str, its_site: Path) -> None:
        file, place = Path(name), Path(os.path.normpath(site / os.path.relpath(name, its_site)))
        # Shared libraries may lie above the packages. Programs there would start the old Python.
        if not place.is_relative_to(site.parents[1]):
            return
        link_one(file, place)
        compiled = f"__pycache__/{file.stem}.{source.cache_tag}.pyc"
        if file.suffix == ".py" and (file.parent / compiled).exists():
            link_one(file.parent / compiled, place.parent / compiled)

    return link
