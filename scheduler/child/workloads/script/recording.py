"""Watches a running script until it has taken one real step.

A call of a module with weights is noted as a whole. Between those, so is each function of torch
that works on their results. In training the step ends once every optimizer has stepped.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.overrides import TorchFunctionMode

from ... import private
from ...errors import CaseFailure, Skip
from . import modules
from .nodes import CallNode, Made, Nodes

BACKWARD = (torch.Tensor.backward, torch.autograd.backward)
# These stand in a node for what an optimizer does.
UPDATE, CLEAR, CLIP = "update", "clear", "clip"
_CLIP_NORM = torch.nn.utils.clip_grad_norm_
_IN_PLACE = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


@contextmanager
def patched(owner: Any, name: str, around: Callable[[Any], Any]) -> Iterator[None]:
    real = vars(owner)[name]
    setattr(owner, name, around(real))
    try:
        yield
    finally:
        setattr(owner, name, real)


class Recording(TorchFunctionMode):
    def __init__(self, training: bool, chosen: str) -> None:
        super().__init__()
        # With a module chosen, one call of it is all that is taken, as in inference.
        self.chosen, self.to_the_update = chosen, training and not chosen
        self._nodes, self._depth = Nodes(), 0
        self._thread: tuple[int, int] | None = None
        self.problem: CaseFailure | None = None
        # The calls that matter for what they do, and not for what they return.
        self.effects: list[CallNode] = []
        self.outputs: list[Made] = []
        self.last_call: CallNode | None = None
        self.is_complete = self._has_backward = False
        self._optimizers = weakref.WeakSet[torch.optim.Optimizer]()
        self._stepped: list[torch.optim.Optimizer] = []
        self._steps_under_way = 0
        self.trained: list[torch.Tensor] = []
        # All three are read off the script while it is in its step.
        self.models: list[torch.nn.Module] = []
        self.names: dict[int, str] = {}
        self.batch_sizes: list[int] = []

    def what_is_missing(self) -> str:
        if self.chosen:
            return f"without calling a module named {self.chosen}; it has {self._choices()}"
        if self.last_call and self.to_the_update:
            return "without a backward pass, so it does not train: drop --training"
        return "without calling a module that has weights"

    def optimizer_of(self, module: torch.nn.Module) -> torch.optim.Optimizer | None:
        own = {*map(id, module.parameters())}
        return next((one for one in self._optimizers if own & {*map(id, _weights(one))}), None)

    @contextmanager
    def watching(self, stop: Callable[[], None]) -> Iterator[None]:
        """Enter it in the script's thread. `stop` does not return."""
        self._thread, self._stop = (os.getpid(), threading.get_ident()), stop
        try:
            with self:
                yield
        except SystemExit as ending:
            if ending.code:
                raise
        self.is_complete = self._has_backward and self.to_the_update
        self.models = self.models or modules.whole_models()

    @contextmanager
    def patches(self) -> Iterator[None]:
        utils, optimizer = torch.nn.utils, torch.optim.Optimizer
        changes: list[tuple[Any, str, Callable[[Any], Any]]] = [
            (torch.nn.Module, "__call__", self._calling),
            (torch.autograd.Function, "apply", self._applying),
            (optimizer, "__init__", _followed_by(lambda one: self._optimizers.add(one))),
            (optimizer, "zero_grad", _followed_by(lambda one: self._cleared(_weights(one)))),
            (
                torch.nn.Module,
                "zero_grad",
                _followed_by(lambda m: self._cleared([*m.parameters()])),
            ),
            # The repeated step has a scaler of its own, and would otherwise scale twice.
            (
                torch.amp.GradScaler,
                "__init__",
                _followed_by(lambda s: setattr(s, private.SCALER_IS_ENABLED.attribute, False)),
            ),
            (utils, "clip_grads_with_norm_", self._scaling),
            *(
                (owner, name, self._clipping)
                for owner in (utils, utils.clip_grad)
                for name in ("clip_grad_norm_", "clip_grad_value_")
            ),
        ]
        with ExitStack() as held:
            for change in changes:
                held.enter_context(patched(*change))
            held.enter_context(register_optimizer_step_pre_hook(self._before_update))
            held.enter_context(register_optimizer_step_post_hook(self._after_update))
            yield
        self._thread = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._function(func, args, kwargs or {})

    @property
    def _is_ours(self) -> bool:
        """A data loader's threads and processes may use torch too."""
        return self._thread == (os.getpid(), threading.get_ident())

    @property
    def _is_outermost(self) -> bool:
        return not self._depth and self._is_ours

    @contextmanager
    def _within(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _function(self, function: Any, args: Any, kwargs: Any) -> Any:
        if not (self._is_outermost and self.last_call):
            return function(*args, **kwargs)
        with self._within():
            if not self._nodes.matters((args, kwargs)):
                return function(*args, **kwargs)
            name = getattr(function, "__name__", "")
            in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
            in_place = in_place and bool(args) and isinstance(args[0], torch.Tensor)
            node = self._nodes.begin(function, args, kwargs, in_place)
            result = function(*args, **kwargs)
            self._nodes.end(node, args[0] if in_place else result)
            # Another view of the same memory may be what is read later.
            if function in BACKWARD or (in_place and args[0].grad_fn):
                self.effects.append(node)
            if function in BACKWARD and not self._has_backward:
                self._has_backward = True
                self._look_around()
        return result

    def _applying(self, real: Any) -> Any:
        def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
            return self._function(real.__get__(None, cls), args, kwargs)

        return classmethod(apply)

    def _calling(self, real: Callable[..., Any]) -> Callable[..., Any]:
        def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not (self._is_ours and (self.chosen or not self._depth)):
                return real(module, *args, **kwargs)
            with self._within():
                is_whole = modules.has_weights(module)
                if is_whole and self.chosen and not self.models:
                    self._look_around()
                is_wanted = is_whole and (not self.chosen or modules.is_called(module, self.chosen))
            if not is_wanted:
                return real(module, *args, **kwargs)
            with self._within():
                self._before_call(module, args, kwargs)
                node = self.last_call = self._nodes.begin(module, args, kwargs)
                self._nodes.end(node, result := real(module, *args, **kwargs))
                self.outputs = self._nodes.made_in(result)
            return result

        return call

    def _before_call(self, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if self.to_the_update:
            # With no optimizer, the script has updated its weights by hand.
            if self._has_backward and not self._optimizers:
                self._finish()
            return
        if self.last_call:
            return
        if self.chosen or not self._is_part_of_a_method(module):
            self.last_call = self._nodes.begin(module, args, kwargs)
            self._finish()

    def _is_part_of_a_method(self, module: torch.nn.Module) -> bool:
        """A Lightning module's step calls its parts. The step then lasts until that returns."""
        self._look_around()
        # An average of a model's weights is no other model.
        kinds = {(type(one), modules.weights_of(one)) for one in self.models}
        if len(kinds) > 1:
            self._finish(
                CaseFailure(
                    f"the script has several modules: {self._choices()}. "
                    "Choose one with --param module=NAME"
                )
            )
        around = [one for one in self.models if one is not module and module in one.modules()]
        frames = [
            f for f in modules.frames() if any(f.f_locals.get("self") is one for one in around)
        ]
        if frames:
            frames[-1].f_trace = self._on_return
            sys.settrace(lambda *_: None)
        return bool(frames)

    def _on_return(self, _frame: FrameType, event: str, value: Any) -> Any:
        if event == "return" and self.outputs:
            self.outputs = self._nodes.made_in(value) or self.outputs
            self._finish()
        return self._on_return

    def _cleared(self, weights: list[torch.Tensor]) -> None:
        if self._is_outermost and self._has_backward:
            self.effects.append(self._nodes.begin(CLEAR, (weights,), {}))

    def _clipping(self, real: Callable[..., Any]) -> Callable[..., Any]:
        def clip(parameters: Any, *args: Any, **kwargs: Any) -> Any:
            weights = [parameters] if isinstance(parameters, torch.Tensor) else [*parameters]
            if self._is_outermost:
                self.effects.append(self._nodes.begin(CLIP, (real, weights, *args), kwargs))
            return real(weights, *args, **kwargs)

        return clip

    def _scaling(self, real: Callable[..., Any]) -> Callable[..., Any]:
        """Some libraries clip in two halves, of which this is the second."""

        def scale(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Any:
            weights = [parameters] if isinstance(parameters, torch.Tensor) else [*parameters]
            if self._is_outermost:
                self.effects.append(self._nodes.begin(CLIP, (_CLIP_NORM, weights, max_norm), {}))
            return real(weights, max_norm, *args, **kwargs)

        return scale

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not self._is_ours:
            return
        if isinstance(optimizer, torch.optim.LBFGS) and self.to_the_update:
            self._finish(
                Skip("LBFGS takes a varying number of passes, so its step cannot be repeated")
            )
        if optimizer in self._stepped:
            # The others do not step every time, so the step was over at the last update.
            last = max(k for k, node in enumerate(self.effects) if node.target == UPDATE)
            del self.effects[last + 1 :]
            self._finish()
        self._steps_under_way += 1

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if not self._is_ours:
            return
        self._steps_under_way -= 1
        if not (self._has_backward and self.to_the_update):
            return
        self._stepped.append(optimizer)
        self.trained += [one for one in _weights(optimizer) if one.grad is not None]
        # One optimizer may wrap another.
        if not self._steps_under_way:
            self.effects.append(node := self._nodes.begin(UPDATE, (), {}))
            node.args = (optimizer,)
            if all(one in self._stepped for one in self._optimizers):
                self._finish()

    def _look_around(self) -> None:
        self.models, self.names = modules.whole_models(), modules.names()
        self.batch_sizes = modules.stated_batch_sizes()

    def _choices(self) -> str:
        names = ((self.names.get(id(one)), type(one).__name__) for one in self.models)
        return ", ".join(f"{name} ({kind})" if name else kind for name, kind in names) or "none"

    def _finish(self, problem: CaseFailure | None = None) -> None:
        self._depth += 1
        if not self.models:
            self._look_around()
        self.is_complete, self.problem = True, problem
        self._stop()


def _weights(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [one for group in optimizer.param_groups for one in group["params"]]


def _followed_by(action: Callable[[Any], None]) -> Callable[[Any], Any]:
    def around(real: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(real)
        def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = real(owner, *args, **kwargs)
            action(owner)
            return result

        return method

    return around
