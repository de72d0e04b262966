"""Finds the first module whose values part, by the accuracy check itself.

What goes into and comes out of each module becomes an output, and is compared in the order in
which it was made. For gradients, a parameter of zeros is added to each of those values instead.
Its gradient is then the value's, and those are compared from the last to the first.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..compiler import compile_counters
from ..errors import CaseFailure
from ..model.loaded_model import LoadedModel
from ..model.model_state import ModelState
from ..protocol import WrongModule
from .further import check_accuracy

# Of a larger tensor only a sample is kept, since the check holds every value several times.
_MOST_VALUES = 1 << 16
_NEVER_CALLED = (torch.nn.ModuleList, torch.nn.ModuleDict)
# A value's name: its number, its module's number, and whether it goes in or comes out.
_WATCHED = re.compile(r"(?:output\['|gradient of zeros\.)\d+_(\d+)_(in|out)(?:'\])?")
_HELD = re.compile(r"(?:gradient of|buffer|attribute|parameter) model\.([^\s:\[]+)")


def first_wrong_module(
    loaded: LoadedModel, tolerance: float | None, in_gradients: bool
) -> WrongModule | None:
    if loaded.program:
        raise CaseFailure("modules are not watched in a generation, or in a whole training step")
    modules = dict(loaded.module.named_modules())
    watched = _Watched(loaded.module, in_gradients)
    changed = replace(loaded, module=watched, loss=lambda output: loaded.loss(output["result"]))
    if in_gradients:
        changed = changed.with_rewindable_inputs()
        watched.make_zeros(changed)
    # After a graph break, dynamo compiles the one hook anew for each module.
    with compile_counters.any_number_of_recompiles():
        mismatch = check_accuracy(changed, tolerance).mismatch
    if mismatch is None:
        return None
    path, message = _blame(mismatch.subject or "", mismatch.message, modules)
    return WrongModule(path, type(modules[path]).__name__, message)


def _blame(value_name: str, mismatch: str, modules: dict[str, torch.nn.Module]) -> tuple[str, str]:
    """Returns the path of the module to blame, and the mismatch in the model's own names."""
    if found := _WATCHED.search(value_name):
        path, is_gradient = [*modules][int(found[1])], found[0].startswith("gradient")
        value = f"{'the gradient of ' * is_gradient}the {found[2]}put of {path}"
        # A wrong input, or a wrong gradient of an output, is the doing of whoever called it.
        if (found[2] == "in") != is_gradient:
            path = path.rpartition(".")[0]
            while path and isinstance(modules[path], _NEVER_CALLED):
                path = path.rpartition(".")[0]
        return path, mismatch.replace(found[0], value, 1)
    path = held[1] if (held := _HELD.search(value_name)) else ""
    while path not in modules:
        path = path.rpartition(".")[0]
    return path, mismatch.replace("output['result']", "output").replace(" model.", " ", 1)


class _Watched(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, in_gradients: bool) -> None:
        super().__init__()
        # Before the model, so that their gradients are compared before its own.
        self.zeros = torch.nn.ParameterDict()
        self.model, self.training = model, model.training
        self._in_gradients = in_gradients
        self._seen: dict[str, torch.Tensor] = {}
        for number, module in enumerate(model.modules()):
            if number and not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_pre_hook(partial(self._before, number), with_kwargs=True)
                module.register_forward_hook(partial(self._after, number))

    def make_zeros(self, loaded: LoadedModel) -> None:
        """One eager pass shows the shapes that are needed. Whatever else it changes is put back."""
        state = ModelState(loaded)
        with loaded.autocast():
            self.model(*loaded.args, **loaded.kwargs)
        seen = self._seen.copy()
        state.begin_run()
        for name, value in reversed(seen.items()):
            if value.requires_grad and value.is_floating_point():
                self.zeros[name] = torch.nn.Parameter(torch.zeros_like(value, dtype=torch.float32))

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        result = self.model(*args, **kwargs)
        seen = {} if self._in_gradients else self._seen.copy()
        self._seen.clear()
        return {**seen, "result": result}

    def _before(self, number: int, _module: object, args: Any, kwargs: Any) -> Any:
        return _each_tensor(partial(self._watch, f"{number}_in"), (args, kwargs))

    def _after(self, number: int, _module: object, _args: object, output: Any) -> Any:
        return _each_tensor(partial(self._watch, f"{number}_out"), output)

    def _watch(self, place: str, tensor: torch.Tensor) -> torch.Tensor:
        name = f"{len(self._seen)}_{place}"
        if not self._in_gradients:
            step = tensor.numel() // _MOST_VALUES | 1
            # A copy, since a later operator may write over it.
            self._seen[name] = (tensor.flatten()[::step] if step > 1 else tensor).detach().clone()
            return tensor
        self._seen[name] = tensor
        if name in self.zeros and self.zeros[name].shape == tensor.shape:
            changed: torch.Tensor = tensor + self.zeros[name].to(tensor.dtype)
            return changed
        return tensor


def _each_tensor(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """It is simple enough for dynamo to trace, so it leaves unusual containers unchanged."""
    if isinstance(value, torch.Tensor):
        return change(value) if value.layout == torch.strided and not value.is_nested else value
    if isinstance(value, Mapping):
        pairs = [(key, item, _each_tensor(change, item)) for key, item in value.items()]
        is_new = type(value) is dict and any(old is not new for _, old, new in pairs)
        return {key: new for key, _, new in pairs} if is_new else value
    if isinstance(value, tuple | list):
        items = [_each_tensor(change, item) for item in value]
        is_new = any(old is not new for old, new in zip(value, items, strict=True))
        return type(value)(items) if is_new and type(value) in (tuple, list) else value
    return value
