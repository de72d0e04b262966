"""The forms that a model's code can take. Each becomes an object whose attributes are hooks."""

import importlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import CaseFailure
from ..protocol import Code
from .torchbench import BATCH_SIZE_RULES, TorchBenchModel

__all__ = ["BATCH_SIZE_RULES", "MODEL_MODULE", "load", "root_of"]

MODEL_MODULE = "_benchfleet_model"


def load(code: Code) -> object:
    if code.loader == "torchbench":
        return TorchBenchModel(Path(code.folder), code.params)
    if code.loader == "script":
        # It has no hooks, and does not run until it is known what is to be taken from it.
        return object()
    if code.loader == "command":
        return ShellCommand(code.params["command"])
    if code.loader == "module_class":
        return ModuleClass(_import_class_file(code), code.params["class"])
    return _import_file(Path(code.folder), code.builder)


def root_of(code: Code) -> Path:
    """Returns the folder that holds all of the model's own code, and of its neighbours'."""
    folder = Path(code.folder).resolve()
    if code.loader == "torchbench":
        return folder.parents[2]
    if code.loader == "script":
        return folder
    packages = _packages_around(folder) if code.loader == "module_class" else []
    return (packages[0] if packages else folder).parent


def _packages_around(folder: Path) -> list[Path]:
    """The outermost package comes first."""

    upwards = [folder, *folder.parents]
    return [*takewhile(lambda one: (one / "__init__.py").is_file(), upwards)][::-1]


def _import_class_file(code: Code) -> ModuleType:
    """A file in a package is imported under its real name, so that it can import its neighbours."""
    file = (Path(code.folder) / code.builder).resolve()
    packages = _packages_around(file.parent)
    # A dot would be taken for a package's.
    if not packages or any("." in name for name in (file.stem, *(one.name for one in packages))):
        return _import_file(Path(code.folder), code.builder)
    sys.path.insert(0, str(packages[0].parent))
    # Last, since a package's files may have the names of standard modules.
    sys.path.append(str(file.parent))
    top = importlib.import_module(packages[0].name)
    if Path(getattr(top, "__file__", None) or "").resolve().parent != packages[0]:
        raise CaseFailure(f"{packages[0]} has the name of a module that is already imported")
    name = ".".join([*(package.name for package in packages), file.stem])
    return importlib.import_module(name.removesuffix(".__init__"))


def _import_file(folder: Path, builder: str) -> ModuleType:
    """The file sees the same paths as a script would, but gets a private name."""
    file = folder / builder
    if not file.is_file():
        raise CaseFailure(f"{folder.name} has no {builder}")
    # Its own files come first, then its zoo's shared ones.
    sys.path[:0] = map(str, [folder, folder.parent])
    spec = importlib.util.spec_from_file_location(
        MODEL_MODULE, file, submodule_search_locations=[str(file.parent)]
    )
    assert spec is not None
    assert spec.loader is not None
    _offer_to_new_processes(file)
    module = sys.modules[MODEL_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _offer_to_new_processes(file: Path) -> None:
    """A process that is spawned gets this one's path, and imports a class's module by its name."""
    folder = tempfile.mkdtemp()
    Path(folder, f"{MODEL_MODULE}.py").write_text(
        f"__file__, __path__ = {str(file)!a}, [{str(file.parent)!a}]\n"
        "__package__ = __name__\n"
        "__spec__.submodule_search_locations = __path__\n"
        "exec(compile(__loader__.get_data(__file__), __file__, 'exec'))\n"
    )
    sys.path.append(folder)


class ModuleClass:
    """It loads upstream's `path:FILE,class:NAME`, a module that makes its own inputs."""

    def __init__(self, file: ModuleType, name: str) -> None:
        self._class: Any = getattr(file, name, None)
        if not isinstance(self._class, type):
            raise CaseFailure(f"{file.__file__} defines no class {name}")
        if not hasattr(self._class, "get_example_inputs"):
            raise CaseFailure(f"{name} has no method get_example_inputs()")

    def build(self) -> Any:
        self._module = self._class()
        return self._module

    def fixed_inputs(self) -> Any:
        return self._class().get_example_inputs()

    def example_inputs(self, _batch_size: int) -> Any:
        return self._module.get_example_inputs()


class ShellCommand:
    """A shell command is a job of one epoch."""

    def __init__(self, command: str) -> None:
        self._command = command

    def build_job(self) -> tuple[Callable[[], None], None]:
        return self._run, None

    def _run(self) -> None:
        # So that `python` in the command is the interpreter that the case was given.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        environment = os.environ | {"PATH": path, "PYTHON": sys.executable}
        code = subprocess.run(self._command, shell=True, env=environment).returncode
        if code:
            ending = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
            raise CaseFailure(f"the command {ending}")
