"""Backends. Each module here is one, named after it; any other name is a dynamo backend,
or else a function such as `package.module:function`.

A backend defines `prepare(loaded)`, which returns what to call in the module's place. It may set:

- `USES_DYNAMO`: graphs and compile phases are recorded, and zero graphs is a failure.
- `MAY_MISCAPTURE`: its output is checked against eager's before it is timed.
"""

import difflib
import importlib
import pkgutil
import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

import torch

from .....schemas.setting import is_outside_backend
from ... import private
from ...errors import CaseFailure, need_torchscript
from ...model.loaded_model import LoadedModel
from ...protocol import Spec

_OWN = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]


def known_names() -> list[str]:
    return sorted({*_OWN, *torch.compiler.list_backends(exclude_tags=())})


def _backend(spec: Spec) -> ModuleType:
    other = "_outside" if is_outside_backend(spec.backend) else "_dynamo"
    return importlib.import_module(f".{spec.backend if spec.backend in _OWN else other}", __name__)


def is_known(spec: Spec) -> bool:
    name = spec.backend
    if name in _OWN or is_outside_backend(name):
        return True
    return name in known_names()


def check_supported(spec: Spec) -> None:
    if not is_known(spec):
        nearest = difflib.get_close_matches(spec.backend, known := known_names(), n=1)
        hint = f"did you mean '{nearest[0]}'?" if nearest else f"there are {', '.join(known)}"
        raise CaseFailure(f"no backend is called '{spec.backend}'; {hint}", "no_backend")
    if is_outside_backend(spec.backend):
        _backend(spec).function_for(spec)
    if spec.backend == "jit":
        need_torchscript("the backend jit")


def ignore_the_models_own_compiling() -> None:
    """Makes the model's own calls of torch.compile do nothing, so that its eager side is eager.

    A stance of `force_eager` would not do: torch.cond and its like compile in order to run at all.
    """
    torch.compile = _for_torch_and_us(torch.compile, takes_model=True)
    if private.has_imported_dynamo() and private.OPTIMIZE.exists():
        private.OPTIMIZE.set(_for_torch_and_us(private.OPTIMIZE.get(), takes_model=False))


def _for_torch_and_us(real: Any, takes_model: bool) -> Any:
    @wraps(real)
    def compile_if_allowed(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            caller = sys._getframe(1).f_globals.get("__name__", "")
            # Module.compile() is torch's, but acts for the model.
            if (
                f"{caller}.".startswith(("torch.", __name__))
                and caller != "torch.nn.modules.module"
            ):
                return real(*args, **kwargs)
        model = (args[0] if args else kwargs.get("model")) if takes_model else None
        return (lambda function: function) if model is None else model

    return compile_if_allowed


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    forward: Callable[..., Any] = _backend(loaded.spec).prepare(loaded)
    return forward


def may_miscapture(spec: Spec) -> bool:
    return getattr(_backend(spec), "MAY_MISCAPTURE", False)


def uses_dynamo(spec: Spec) -> bool:
    return getattr(_backend(spec), "USES_DYNAMO", False)
