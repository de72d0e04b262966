"""Has an arm import its own copy of the repository, however the user's copy is installed.

It needs no torch, since torch itself may be what the repository holds.
"""

import filecmp
import os
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from ..protocol import LAYOUTS, TreePlace


def enter(tree: TreePlace, zoo: Path | None = None) -> None:
    if _finder() is None:
        sys.meta_path.insert(0, finder := _Finder(tree, zoo))
        finder.set_paths()
        # Torch keeps an extension that it builds under its name alone, which both arms share.
        os.environ["TORCH_EXTENSIONS_DIR"] = f"{tree.folder}.extensions"


def strays() -> list[str]:
    """Returns the imported files of the user's checkouts that are not as this arm has them."""
    if (finder := _finder()) is None:
        return []
    modules = [(name, one) for name, one in sys.modules.copy().items() if name[:1] != "_"]
    files = (vars(one).get("__file__") for _, one in modules if isinstance(one, ModuleType))
    places = ((file, finder.own_place(file)) for file in files if isinstance(file, str))
    return [file for file, own in places if own and own.is_file() and not filecmp.cmp(file, own)]


def _finder() -> "_Finder | None":
    return next((one for one in sys.meta_path if isinstance(one, _Finder)), None)


class _Finder:
    """It asks the usual finders where a module is, and answers with this arm's copy of that."""

    def __init__(self, tree: TreePlace, zoo: Path | None) -> None:
        self._tree, self._folder = tree, Path(tree.folder)
        self._layouts = [one for one in map(self._folder.joinpath, LAYOUTS) if one.is_dir()]
        # A worktree may lie inside its repository.
        self._homes = sorted(map(Path, tree.homes), key=lambda home: -len(home.parts))
        self._left_alone = [self._folder, Path(sysconfig.get_path("stdlib")), *filter(None, [zoo])]
        # The folder of each installed package that this arm's copy stands in for.
        self._installed: dict[str, Path] = {}

    def set_paths(self) -> None:
        """Processes that the model starts have no finder of ours, and go by these paths."""
        moved = [str(own) for entry in sys.path if entry and (own := self.own_place(entry))]
        first = [str(one) for one in self._layouts if any(map(self._is_in_use, one.iterdir()))]
        sys.path[:] = [
            *first,
            *(str((entry and self.own_place(entry)) or entry) for entry in sys.path),
        ]
        # Last, so that a package that is not installed is found, and hides no other.
        sys.path += map(str, self._layouts)
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        kept = [entry for entry in given if not self.own_place(entry)]
        os.environ["PYTHONPATH"] = os.pathsep.join(
            dict.fromkeys([*first, *moved, *kept, *map(str, self._layouts)])
        )

    def own_place(self, path: str) -> Path | None:
        """Returns this arm's counterpart of a path in one of the user's checkouts."""
        if _is_installed(Path(path)) or Path(path).is_relative_to(self._folder):
            return None
        real = Path(path).resolve()
        home = next(filter(real.is_relative_to, self._homes), None)
        if home is None or any(map(real.is_relative_to, self._left_alone[:2])):
            return None
        return self._folder / real.relative_to(home)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        usual = self._usual(name, path, target)
        if usual is None:
            return self._installed_extension(name)
        if not (usual.has_location and usual.origin):
            return usual
        if own := self.own_place(usual.origin):
            if own.exists():
                return spec_from_file_location(name, own)
            # The commit may have had it in another layout.
            spec = PathFinder.find_spec(name, path or [*map(str, self._layouts)])
            if spec and not self.own_place(spec.origin or str(self._folder)):
                return spec
            raise ModuleNotFoundError(f"this arm's commit has no module '{name}'", name=name)
        return (path is None and self._in_place_of(name, Path(usual.origin))) or usual

    def _usual(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (one for one in sys.meta_path if one is not self and hasattr(one, "find_spec"))
        return next(filter(None, (one.find_spec(name, path, target) for one in others)), None)

    def _is_in_use(self, package: Path) -> bool:
        with suppress(ImportError):
            spec = (
                self.find_spec(package.name, None) if (package / "__init__.py").exists() else None
            )
            return spec is not None and spec.origin == str(package / "__init__.py")
        return False

    def _in_place_of(self, name: str, origin: Path) -> ModuleSpec | None:
        """A plain install leaves a copy of the repository's package, which no commit changes."""
        is_package = origin.name == "__init__.py"
        is_other = any(map(origin.is_relative_to, self._left_alone)) or not is_package
        if is_other and not _is_installed(origin):
            return None
        for layout in self._layouts:
            own = layout / name / origin.name if is_package else layout / origin.name
            if not own.is_file():
                continue
            # A folder of the same name, such as `datasets`, may be something else altogether.
            names = [one.name for one in origin.parent.glob("*.py")] if is_package else [own.name]
            if 2 * sum((own.parent / one).exists() for one in names) >= len(names):
                self._installed[name] = origin.parent
                return spec_from_file_location(name, own)
        return None

    def _installed_extension(self, name: str) -> ModuleSpec | None:
        """Unless the arm has a build of its own, its compiled sources are those of the install."""
        top, *inner = name.split(".")
        if self._tree.is_built or not (inner and top in self._installed):
            return None
        spec = PathFinder.find_spec(name, [str(self._installed[top].joinpath(*inner[:-1]))])
        return spec if spec and isinstance(spec.loader, ExtensionFileLoader) else None


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
