"""A recorded step, cut down to the calls that it needs, in a form that can be repeated."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch

from ...errors import CaseFailure
from . import modules
from .nodes import CallNode, Fixed, Made, Route, map_leaves
from .recording import BACKWARD, CLEAR, CLIP, UPDATE, Recording

_RESULT, _INPUT, _TARGET = range(3)


@dataclass(frozen=True)
class _Slot:
    """Where a step finds a value: among its calls' results, its inputs or its targets."""

    among: int
    index: int
    route: Route = ()
    copied: bool = False


@dataclass(frozen=True)
class TapedCall:
    """A module is known by its path, since a backend puts its own in the module's place."""

    function: Any
    path: tuple[str, ...] | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    with_grad: bool
    # Whether the script has autocast elsewhere in its step, but not here.
    leaves_autocast: bool


class Tape:
    def __init__(self, recording: Recording) -> None:
        assert recording.last_call
        self._recording, trains = recording, recording.to_the_update
        ends = [made.node for made in recording.outputs] or [recording.last_call]
        self._nodes = _needed(recording.effects if trains else [*recording.effects, *ends])
        self._called = [n.target for n in self._nodes if isinstance(n.target, torch.nn.Module)]
        if not self._called:
            raise CaseFailure("the script's loss comes from no module that has weights")
        self.autocast = next(filter(None, (node.autocast for node in self._nodes)), None)
        self.optimizers = [node.args[0] for node in self._nodes if node.target == UPDATE]
        for weight in recording.trained:
            # A GAN may freeze one module while it trains the other.
            weight.requires_grad_(True)
        self.module = self._holder()

        self.inputs: list[Any] = []
        self.targets: list[Any] = []
        self._slots: dict[int, tuple[int, int]] = {}
        for node in sorted(self._nodes, key=lambda node: node.target not in self._called):
            for leaf in node.leaves():
                if isinstance(leaf, Fixed):
                    self._place(leaf, node.target in self._called or not trains, trains)
        self._numbers = {node: number for number, node in enumerate(self._nodes)}
        self.calls = [*map(self._call_for, self._nodes)]

    def as_one_call(self) -> tuple[torch.nn.Module, tuple[Any, ...], dict[str, Any]]:
        """Returns a module and its arguments, for a step that is only a forward pass."""
        if len(self._nodes) > 1:
            outputs = [*map(self._slot_for, self._recording.outputs)]
            return _Method(self.module, self.calls, outputs), (*self.inputs,), {}
        (node,) = self._nodes
        args, kwargs = map_leaves(_value_of, (node.args, node.kwargs))
        return node.target, args, kwargs

    def description(self) -> str:
        names, parts = self._recording.names, []
        is_one = len(self._nodes) == 1
        for model in self._called if is_one else self._models():
            name, size = names.get(id(model)), f"{modules.weights_of(model):,} weights"
            kind = type(model).__name__
            parts.append(f"{name} ({kind}, {size})" if name else f"{kind} ({size})")
        text = " and ".join(parts)
        if len(parts) > 1:
            text += " (--param module=NAME takes one alone)"
        shapes = [str([*one.shape]) for one in self.inputs[:3] if isinstance(one, torch.Tensor)]
        text += f", inputs {' '.join(shapes)}" * bool(shapes)
        for number, node in enumerate(self._nodes):
            if node.target in BACKWARD:
                passes = sum(one.target in BACKWARD for one in self._nodes)
                names_of = (getattr(one.target, "__name__", "") for one in self._nodes[:number])
                losses = [one for one in names_of if "loss" in one or "entropy" in one]
                text += f", the loss {losses[-1]}" if losses else ", its own loss"
                text += f" in {passes} backward passes" * (passes > 1)
                updates = " and ".join(type(one).__name__ for one in self.optimizers)
                text += ", clipping" * any(one.target == CLIP for one in self._nodes)
                return f"{text}, {updates or 'no optimizer (so plain SGD is timed)'}"
        return text

    def _models(self) -> list[torch.nn.Module]:
        """Returns the whole models of which the step calls a part."""
        found = []
        for module in self._called:
            around = (one for one in self._recording.models if module in one.modules())
            found.append(next(around, module))
        return [*dict.fromkeys(found)]

    def _holder(self) -> torch.nn.Module:
        """Returns one module that holds all the weights that the step uses."""
        models = self._models()
        held = {id(weight) for model in models for weight in model.parameters()}
        used = (leaf for node in self._nodes for leaf in node.leaves())
        loose = {id(one): one for one in used if isinstance(one, torch.nn.Parameter)}
        loose = {key: one for key, one in loose.items() if key not in held}
        if len(models) == 1 and not loose:
            return models[0]
        holder = torch.nn.Module()
        for number, model in enumerate(models):
            name = self._recording.names.get(id(model), type(model).__name__)
            holder.add_module(f"{name}_{number}" if hasattr(holder, name) else name, model)
        holder.add_module("other_weights", torch.nn.ParameterList(loose.values()))
        return holder

    def _place(self, leaf: Fixed, is_input: bool, trains: bool) -> None:
        if leaf.is_untraced and trains:
            raise CaseFailure(
                "the script's loss uses a result that was made out of sight, as in TorchScript or "
                "inside another object. Time one module with --param module=NAME"
            )
        if id(leaf.value) not in self._slots:
            among, values = (_INPUT, self.inputs) if is_input else (_TARGET, self.targets)
            self._slots[id(leaf.value)] = among, len(values)
            values.append(leaf.value)

    def _slot_for(self, leaf: Any) -> Any:
        if isinstance(leaf, Made):
            return _Slot(_RESULT, self._numbers[leaf.node], leaf.route)
        if isinstance(leaf, Fixed):
            return _Slot(*self._slots[id(leaf.value)], copied=leaf.written)
        return leaf

    def _call_for(self, node: CallNode) -> TapedCall:
        args, kwargs = map_leaves(self._slot_for, (node.args, node.kwargs))
        function, path = node.target, None
        if node.target in self._called:
            name = next(name for name, one in self.module.named_modules() if one is node.target)
            function, path = None, (*filter(None, name.split(".")),)
        elif node.target == UPDATE:
            args = (self.optimizers.index(node.args[0]),)
        leaves_autocast = bool(self.autocast and not node.autocast)
        return TapedCall(function, path, args, kwargs, node.with_grad, leaves_autocast)


def _needed(ends: Sequence[CallNode]) -> list[CallNode]:
    found, waiting = {*ends}, [*ends]
    while waiting:
        for leaf in waiting.pop().leaves():
            if isinstance(leaf, Made) and leaf.node not in found:
                found.add(leaf.node)
                waiting.append(leaf.node)
    return sorted(found, key=lambda node: node.order)


def _value_of(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, Fixed) else leaf


def _filler(values: Sequence[Sequence[Any]]) -> Callable[[Any], Any]:
    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, _Slot):
            return leaf
        value = values[leaf.among][leaf.index]
        for is_attribute, key in leaf.route:
            value = getattr(value, key) if is_attribute else value[key]
        return value.clone() if leaf.copied else value

    return fill


def _result(call: TapedCall, model: Any, args: Any, kwargs: Any) -> Any:
    function = call.function if call.path is None else reduce(getattr, call.path, model)
    result = function(*args, **kwargs)
    # Assigning to an item returns nothing, and its result is the tensor that it changed.
    return args[0] if result is None and call.path is None and args else result


class _Method(torch.nn.Module):
    """It stands for a method of the model other than `forward`."""

    def __init__(self, model: torch.nn.Module, calls: list[TapedCall], outputs: list[_Slot]):
        super().__init__()
        self.model, self._calls, self._outputs = model, (*calls,), (*outputs,)

    def forward(self, *inputs: Any) -> list[torch.Tensor]:
        results: list[Any] = []
        fill = _filler((results, inputs))
        for call in self._calls:
            args, kwargs = map_leaves(fill, (call.args, call.kwargs))
            results.append(_result(call, self.model, args, kwargs))
        return [fill(slot) for slot in self._outputs]


def train(
    calls: Sequence[TapedCall],
    weights: Sequence[torch.Tensor],
    *,
    model: Any,
    inputs: Any,
    optimizer: Any,
    targets: Any,
    scaler: torch.amp.GradScaler,
    **_: object,
) -> torch.Tensor:
    """Takes the step once, and returns the last loss."""
    results: list[Any] = []
    fill, unscaled = _filler((results, inputs or (), targets)), set[int]()
    optimizers, device = (
        optimizer if isinstance(optimizer, list) else [optimizer],
        weights[0].device,
    )
    _clear(weights)
    for call in calls:
        args, kwargs = map_leaves(fill, (call.args, call.kwargs))
        result = None
        if call.function in BACKWARD:
            loss = args[0] if isinstance(args[0], torch.Tensor) else args[0][0]
            with torch.autocast(device.type, enabled=False):
                call.function(scaler.scale(args[0]), *args[1:], **kwargs)
        elif call.function == CLEAR:
            _clear(args[0])
        elif call.function == CLIP:
            for number, one in enumerate(optimizers if scaler.is_enabled() else ()):
                is_clipped = any(one.param_groups[0]["params"][0] is weight for weight in args[1])
                if is_clipped and number not in unscaled:
                    scaler.unscale_(one)
                    unscaled.add(number)
            args[0](*args[1:], **kwargs)
        elif call.function == UPDATE:
            scaler.step(optimizers[args[0]])
        else:
            outside = torch.autocast(device.type, enabled=False) if call.leaves_autocast else None
            with torch.set_grad_enabled(call.with_grad), outside or nullcontext():
                result = _result(call, model, args, kwargs)
        results.append(result)
    if not isinstance(optimizer, list):
        scaler.step(optimizer)
    scaler.update()
    return loss.detach()


def _clear(weights: Sequence[torch.Tensor]) -> None:
    for weight in weights:
        weight.grad = None
