"""A model's `model.py`, and the hooks that it defines."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .spec import Spec
from .wire import Verdict

_PRIVATE_NAME = "_benchfleet_model"
_RULES = ("DEFAULT_TRAIN_BSIZE", "DEFAULT_EVAL_BSIZE", "ALLOW_CUSTOMIZE_BSIZE")


class ModelCode:
    def __init__(self, folder: Path, builder: str) -> None:
        self._file = folder / builder
        if not self._file.is_file():
            raise Verdict(f"{folder.name} has no {builder}")
        # As when it is run as a script: its own files come first, then its zoo's shared ones.
        os.chdir(folder)
        sys.path[:0] = [str(folder), str(folder.parent)]
        spec = importlib.util.spec_from_file_location(
            _PRIVATE_NAME, self._file, submodule_search_locations=[str(self._file.parent)]
        )
        assert spec is not None
        assert spec.loader is not None
        self._module = sys.modules[_PRIVATE_NAME] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self._module)

    def batch_size_rules(self) -> dict[str, Any]:
        return {name: getattr(self._module, name) for name in _RULES if hasattr(self._module, name)}

    def hook(self, name: str, spec: Spec) -> Callable[..., Any] | None:
        """The function of that name, already given whichever extras its signature names."""
        function = getattr(self._module, name, None)
        if not inspect.isfunction(function) and not inspect.isclass(function):
            return function if callable(function) else None
        offered = {"scale": spec.scale, "input_set": spec.input_set, "params": spec.params}
        named = inspect.signature(function).parameters
        extras = {key: value for key, value in offered.items() if key in named}
        return lambda *arguments: function(*arguments, **extras)

    def required_hook(self, name: str, spec: Spec) -> Callable[..., Any]:
        hook = self.hook(name, spec)
        if hook is None:
            raise Verdict(f"{self._file.name} defines no function {name}()")
        return hook
