"""A training step that the model's own code takes. Its regions are the modules that it calls."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from types import FrameType, MethodType
from typing import Any

import torch

from ...errors import CaseFailure
from ...model.loaded_model import ChangeRegion, LoadedModel, as_arguments, unchanged
from ...model.model_code import ModelCode
from ...model.optimizers import Optimizers
from ...protocol import Spec

_OFFERED = ("model", "inputs", "optimizer", "targets", "loss", "scaler")


def build(code: ModelCode, spec: Spec) -> LoadedModel:
    assert code.step
    function = code.hook_by_names(code.step, spec, _OFFERED)
    loaded = LoadedModel.build(code, spec)
    # Both sides train the same weights, and so share the optimizers' state too.
    optimizers = Optimizers.of(loaded.spec, loaded.module, loaded.own_optimizer, keeping_form=True)
    return with_step(loaded, function, optimizers)


def with_step(loaded: LoadedModel, step: Callable[..., Any], optimizers: Optimizers) -> LoadedModel:
    kind: type[TrainingStep] = TrainingStep
    if loaded.spec.kind == "accuracy":
        kind = _Checked if loaded.spec.compile_step else _WithoutUpdates
    return replace(loaded, program=partial(kind, step, optimizers), optimizers=optimizers)


def with_usual_step(loaded: LoadedModel, optimizers: Optimizers) -> LoadedModel:
    """The step is the one that is timed for a model that has none of its own."""
    device = loaded.spec.device

    def step(model: Any, inputs: Any, loss: Callable[[Any], torch.Tensor], **_: Any) -> Any:
        args, kwargs = as_arguments(inputs)
        output = model(*args, **kwargs)
        value = loss(list(output) if isinstance(output, Iterator) else output)
        with torch.autocast(device, enabled=False):
            value.backward()
            for optimizer in optimizers.each:
                optimizer.step()
        return value.detach()

    return with_step(loaded, step, optimizers)


class TrainingStep:
    """Called with the inputs, it returns the loss."""

    def __init__(
        self,
        function: Callable[..., Any],
        optimizers: Optimizers,
        loaded: LoadedModel,
        change: ChangeRegion,
    ) -> None:
        self._function, self._optimizers, self._loaded = function, optimizers, loaded
        self._model = loaded.module if change is unchanged else StandIn(loaded.module, change)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        loaded = self._loaded
        inputs = loaded.as_given(args, kwargs)
        with self._autocast():
            loss = self._function(
                model=self._model,
                inputs=inputs,
                optimizer=self._optimizers.as_given,
                targets=loaded.targets,
                loss=loaded.loss,
                scaler=self._optimizers.scaler,
            )
        if not isinstance(loss, torch.Tensor | float):
            raise CaseFailure(f"the model's step should return its loss, not {type(loss).__name__}")
        return loss

    def _autocast(self) -> AbstractContextManager[Any]:
        # The cache would hand a later forward pass the weights from before an update.
        return self._loaded.autocast(cache_enabled=False)


class _Checked(TrainingStep):
    def _autocast(self) -> AbstractContextManager[Any]:
        """The check has entered autocast already, unless this call is its float64 reference."""
        device = self._loaded.spec.device
        enabled, dtype = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
        return torch.autocast(device, dtype, enabled, cache_enabled=False)


class _WithoutUpdates(_Checked):
    """It changes no weight, and leaves each with the gradients that its updates would have used."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._used: dict[torch.Tensor, torch.Tensor] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._used = {}
        for optimizer in self._optimizers.each:
            vars(optimizer)["step"] = MethodType(self._note_gradients, optimizer)
        loss = super().__call__(*args, **kwargs)
        for parameter, gradient in self._used.items():
            parameter.grad = gradient
        return loss

    def _note_gradients(self, optimizer: Any, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for parameter in (one for group in optimizer.param_groups for one in group["params"]):
            if parameter.grad is not None:
                self._used[parameter] = parameter.grad + self._used.get(parameter, 0)
        return loss


class StandIn:
    """It acts as the module, but each call of it, of a submodule or of a method is a region.

    A compiled module would not do, since `model.generator` of that is the eager one.
    """

    def __init__(self, module: Any, change: ChangeRegion) -> None:
        vars(self).update(_module=module, _change=change, _made={})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._module(*args, **kwargs)
        return self._region(self._module)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return self._for(getattr(self._module, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._for(self._module[key])

    def __iter__(self) -> Iterator[Any]:
        return iter([self._for(one) for one in self._module])

    def __len__(self) -> int:
        return len(self._module)

    def __bool__(self) -> bool:
        return bool(self._module)

    def _for(self, value: Any) -> Any:
        if torch.compiler.is_compiling():
            return value
        if isinstance(value, torch.nn.Module):
            # By what it holds too, since each slice of a Sequential is a new one.
            is_slice = type(value) is torch.nn.Sequential
            key = (StandIn, *value._modules.values()) if is_slice else (StandIn, value)
            if key not in self._made:
                self._made[key] = StandIn(value, self._change)
            return self._made[key]
        if not (isinstance(value, MethodType) and value.__self__ is self._module):
            return value
        is_torchs = value.__module__.startswith("torch.") and value.__name__ != "forward"
        return value if is_torchs else self._region(value)

    def _region(self, function: Any) -> Callable[..., Any]:
        if function not in self._made:
            self._made[function] = partial(_call_region, self._change(function))
        region: Callable[..., Any] = self._made[function]
        return region


def _call_region(region: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return region(*args, **kwargs)


@contextmanager
def modules_outside_regions(model: torch.nn.Module) -> Iterator[list[str]]:
    """Collects the modules that a step calls behind its stand-in's back, as by `children()`."""
    paths = {id(module): path or "the model" for path, module in model.named_modules()}
    found: list[str] = []

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code.co_name == "_wrapped_call_impl":
            path, above = paths.get(id(frame.f_locals.get("self"))), frame.f_back
            while above and above.f_code is not _call_region.__code__:
                above = above.f_back
            if path and not above:
                found.append(path)

    sys.setprofile(on_event)
    try:
        yield found
    finally:
        sys.setprofile(None)
