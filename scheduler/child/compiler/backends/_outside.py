"""A backend that is named as `package.module:function`, and need have nothing to do with dynamo."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from ...errors import CaseFailure
from ...model.loaded_model import LoadedModel
from ...protocol import Spec

MAY_MISCAPTURE = True

_OFFERED = ("threads", "device", "precision", "mode", "batch_size")
# By the module, so that the program which is checked is the very one that is timed.
_prepared: dict[Any, Callable[..., Any]] = {}


def function_for(spec: Spec) -> Callable[..., Any]:
    try:
        function = pkgutil.resolve_name(spec.backend)
    except (ImportError, AttributeError, ValueError) as error:
        raise CaseFailure(f"--backend {spec.backend}: {error}", "no_backend") from error
    if not callable(function):
        raise CaseFailure(f"--backend {spec.backend} is no function", "no_backend")
    found: Callable[..., Any] = function
    return found


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    if loaded.module not in _prepared:
        spec, function = loaded.spec, function_for(loaded.spec)
        if loaded.args and loaded.kwargs:
            raise CaseFailure(f"{spec.backend} takes arguments or keywords, and the model has both")
        named = [*inspect.signature(function).parameters][2:]
        extras = {name: getattr(spec, name) for name in _OFFERED if name in named}
        with loaded.autocast():
            program = function(loaded.module, loaded.kwargs or loaded.args, **extras)
        if not callable(program):
            kind = type(program).__name__
            raise CaseFailure(
                f"{spec.backend} returned {kind}, and not what to call with the inputs"
            )
        _prepared[loaded.module] = program
    return _prepared[loaded.module]
