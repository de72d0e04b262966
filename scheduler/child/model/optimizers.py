"""The optimizers of a training step: one, several, or none."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..errors import CaseFailure
from ..protocol import Spec

_RATE = 1e-4
_UPSTREAMS_RATE = 1e-2
_CLASSES: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}


class Optimizers:
    def __init__(self, given: Any, scaler: torch.amp.GradScaler) -> None:
        # In the form in which the model's `optimizer()` returned them.
        self.as_given, self.scaler = given, scaler
        self.each: list[torch.optim.Optimizer] = []
        _each(self.each.append, given)
        self._updates = [0] * len(self.each)
        for number, one in enumerate(self.each if scaler.is_enabled() else ()):
            one.register_step_post_hook(lambda *_, number=number: self._count(number))

    @classmethod
    def of(
        cls,
        spec: Spec,
        module: torch.nn.Module,
        own: Callable[..., Any] | None,
        keeping_form: bool = False,
    ) -> "Optimizers":
        parameters = [one for one in module.parameters() if one.requires_grad]
        if not parameters:
            raise CaseFailure("the model has no parameter to train")
        given = _optimizer_for(spec, parameters, own)
        if own and keeping_form and spec.optimizer:
            # A model's own step expects as many as it had, each over the same parameters.
            given = _each(lambda one: _optimizer_for(spec, trained_by(one), None), own(parameters))
        if own and given is None and not (spec.optimizer or spec.upstream):
            raise CaseFailure("optimizer() returned None")
        scaled = spec.amp_dtype == "float16" and not spec.upstream and spec.kind != "accuracy"
        return cls(given, torch.amp.GradScaler(spec.device, enabled=scaled and given is not None))

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [parameter for one in self.each for parameter in trained_by(one)]

    @property
    def updates(self) -> int | None:
        """Counts the steps that all optimizers took. It is None where no scaler can skip one."""
        return min(self._updates) if self.scaler.is_enabled() else None

    def step(self) -> None:
        for one in self.each:
            self.scaler.step(one)
        self.scaler.update()

    def _count(self, number: int) -> None:
        self._updates[number] += 1


def _optimizer_for(
    spec: Spec,
    parameters: list[torch.nn.Parameter],
    own: Callable[..., torch.optim.Optimizer] | None,
) -> torch.optim.Optimizer | None:
    """Takes the one asked for, else that of upstream's method, else the model's own, else SGD."""
    name: str | None = spec.optimizer
    if name is None and spec.upstream:
        name = spec.upstreams_optimizer if spec.device == "cuda" else "none"
    if name == "none":
        return None
    options: dict[str, Any] = {"lr": _RATE}
    if spec.upstream:
        options = {"lr": _UPSTREAMS_RATE, "foreach": True}
        options |= {"capturable": True} if name != "sgd" and spec.device == "cuda" else {}
    return own(parameters) if own and not name else _CLASSES[name or "sgd"](parameters, **options)


def trained_by(optimizer: torch.optim.Optimizer) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _each(change: Callable[[Any], Any], given: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: _each(change, one) for name, one in given.items()}
    if isinstance(given, tuple | list):
        return [_each(change, one) for one in given]
    if given is not None and not hasattr(given, "param_groups"):
        raise CaseFailure(f"optimizer() returned {type(given).__name__}, not an optimizer")
    return given and change(given)
