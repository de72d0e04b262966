"""Imports a model's file as if it were run as a script, but under a private name."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from ..wire import Verdict

_PRIVATE_NAME = "_benchfleet_model"
_OUR_PACKAGES = ("scheduler", "schemas", "model_zoo")


def import_file(folder: Path, builder: str) -> ModuleType:
    file = folder / builder
    if not file.is_file():
        raise Verdict(f"{folder.name} has no {builder}")
    # Its own files come first, then its zoo's shared ones.
    search_first([folder, folder.parent])
    spec = importlib.util.spec_from_file_location(
        _PRIVATE_NAME, file, submodule_search_locations=[str(file.parent)]
    )
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[_PRIVATE_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def search_first(folders: list[Path]) -> None:
    sys.path[:0] = map(str, folders)
    # A folder with no __init__.py loses to a real package anywhere on the path, such as ours.
    for name in _OUR_PACKAGES:
        found = [str(folder / name) for folder in folders if (folder / name).is_dir()]
        real = (f / path for f in folders for path in (f"{name}.py", f"{name}/__init__.py"))
        if found and not any(map(Path.is_file, real)):
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = found
            sys.modules[name] = importlib.util.module_from_spec(spec)
