"""Where the code that a case has imported lies."""

import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType

from ..protocol import Imports


@cache
def note_what_is_ours() -> set[str]:
    """Whatever is imported after the first call of this counts as the model's."""
    return {name.partition(".")[0] for name in sys.modules}


class ImportWatch:
    """Make it before the model is imported."""

    def __init__(self) -> None:
        self._before = note_what_is_ours()
        self._path = [Path(entry).resolve() for entry in sys.path if entry]

    def imports(self, folder: Path, zoo: Path) -> Imports:
        # An environment may happen to lie in the zoo.
        environments = [entry for entry in self._path if zoo in entry.parents and entry != folder]
        not_the_users = self._installed_and_generated()
        real, shared = cache(Path.resolve), {*sys.stdlib_module_names, __name__.partition(".")[0]}
        in_zoo, outside, packages = set[str](), set[str](), dict[str, str]()
        for name, file in _modules():
            parent, package = real(file.parent), name.partition(".")[0]
            # Names such as `__main__`, and our own, are rightly the same in every process.
            if not (package in shared or package.startswith("__")):
                packages.setdefault(package, str(parent / file.name))
            if package in self._before:
                continue
            is_in_zoo = parent.is_relative_to(zoo) or file.is_relative_to(zoo)
            if is_in_zoo and file.suffix == ".py" and not _within(parent, environments):
                in_zoo.add(os.path.relpath(parent / file.name, folder))
            elif not (_within(parent, not_the_users) or _is_site_packages(parent)):
                outside.add(str(parent / file.name))
        return Imports(sorted(in_zoo), sorted(outside), packages)

    def _installed_and_generated(self) -> list[Path]:
        # `pip install --target` makes a folder of any name into one of packages.
        targets = [entry for entry in self._path if any(entry.glob("*.dist-info"))]
        others = [
            *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")),
            *(tempfile.gettempdir(), os.environ.get("TORCHINDUCTOR_CACHE_DIR")),
        ]
        return targets + [Path(one).resolve() for one in others if one]


def _modules() -> Iterator[tuple[str, Path]]:
    """A package comes before its modules."""
    for name, module in sorted(sys.modules.copy().items()):
        # From the namespace, since some modules make up any attribute that they are asked for.
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(file, str):
            yield name, Path(file)


def _within(folder: Path, places: list[Path]) -> bool:
    return any(map(folder.is_relative_to, places))


def _is_site_packages(folder: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)
