"""Finds the first module at which two builds of a model part, in eager.

Values go by their modules' paths, since one build may have modules that the other lacks.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..model.model_state import ModelState, is_plain
from ..protocol import WrongModule
from ..state.tensors import tensors_in
from .closeness import NotClose, Values, check_close
from .step_result import take_step

# Of a larger tensor only a sample is kept, and of a module only its first calls.
_MOST_VALUES, _MOST_CALLS = 1 << 16, 4


def module_values(state: ModelState) -> Values:
    return _Watch(state).values


def first_to_part(
    state: ModelState, theirs: Values, tolerance: float, subject: str
) -> WrongModule | None:
    """Returns None if eager's values agree. `subject` names the answer that is known to differ."""
    own, reference = _Watch(state), Values()
    with suppress(Exception):
        wide = _Watch(state, in_float64=True).values
        # On other random numbers the reference would excuse anything.
        reference = {n: one for n, one in wide.items() if _is_near(one, own.values.get(n))}
    modules = dict(state.loaded.module.named_modules())
    for name, value in own.values.items():
        other = theirs.get(name)
        if not (isinstance(other, torch.Tensor) and isinstance(value, torch.Tensor)):
            continue
        if other.shape == value.shape and (subject[:8] == "gradient" or name[:8] != "gradient"):
            try:
                check_close({name: other.to(value.dtype)}, {name: value}, reference, tolerance)
            except NotClose as mismatch:
                path, words = own.sources[name]
                text = str(mismatch).replace(name, words, 1).replace("eager's", "the baseline's")
                return WrongModule(path, type(modules[path]).__name__, text)
    return None


def _is_near(wide: Any, own: Any) -> bool:
    if not (isinstance(own, torch.Tensor) and own.shape == wide.shape):
        return False
    return bool((wide.double() - own.double()).norm() <= 0.1 * own.double().norm())


class _Watch:
    """Takes one eager step, and keeps each value in the order in which it was made."""

    def __init__(self, state: ModelState, in_float64: bool = False) -> None:
        self.values: Values = {}
        # For each value, the module that would be to blame for it, and its name for people.
        self.sources: dict[str, tuple[str, str]] = {}
        self._calls, self._running = Counter[str](), [""]
        self._gradients = WeakIdKeyDictionary()
        state.begin_run(in_float64)
        with ExitStack() as hooks:
            hooks.callback(state.begin_run)
            for path, module in state.loaded.module.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    before, after = partial(self._before, path), partial(self._after, path)
                    hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(after))
            take_step(state, state.loaded.eager)
            for name, parameter in reversed([*state.loaded.module.named_parameters()]):
                if parameter.grad is not None:
                    owner = name.rpartition(".")[0]
                    self._keeper(f"gradient {name}", owner, f"the gradient of {name}")(
                        parameter.grad
                    )

    def _before(self, path: str, _module: object, args: Any, kwargs: Any) -> None:
        self._calls[path] += 1
        self._note(path, "input", (args, kwargs), made_by=self._running[-1], read_by=path)
        self._running.append(path)

    def _after(self, path: str, _module: object, _args: object, output: Any) -> None:
        self._running.pop()
        self._note(path, "output", output, made_by=path, read_by=self._running[-1])

    def _note(self, path: str, side: str, value: Any, made_by: str, read_by: str) -> None:
        words = f"the {side} of {path or 'the model'}"
        for number, tensor in enumerate(
            tensors_in(value) if self._calls[path] <= _MOST_CALLS else ()
        ):
            if is_plain(tensor):
                name = f"{path} {self._calls[path]} {side} {number}"
                self._keeper(f"output {name}", made_by, words)(tensor)
                if tensor.grad_fn:
                    self._watch_gradient(tensor, f"gradient {name}", read_by, words)

    def _watch_gradient(self, tensor: torch.Tensor, name: str, read_by: str, words: str) -> None:
        """A tensor is handed from module to module, and the last to get it makes its gradient."""
        if tensor not in self._gradients:
            self._gradients[tensor] = name
            tensor.register_hook(self._keeper(name, read_by, words))
        self.sources[self._gradients[tensor]] = read_by, f"the gradient of {words}"

    def _keeper(self, name: str, path: str, words: str) -> Callable[[torch.Tensor | None], None]:
        def keep(tensor: torch.Tensor | None) -> None:
            if tensor is not None and is_plain(tensor):
                sample = tensor.detach().flatten()[:: tensor.numel() // _MOST_VALUES | 1]
                self.values[name] = sample.as_subclass(torch.Tensor).to("cpu", copy=True)

        self.sources[name] = path, words
        return keep
