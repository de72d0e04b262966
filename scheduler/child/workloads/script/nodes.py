"""The calls that a script makes outside its modules, each tied to the calls that fed it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ... import private
from ...state.tensors import attributes, can_open, map_tensors, tensors_in

# The way from a call's result to a tensor in it: whether each step is an attribute, and its key.
Route = tuple[tuple[bool, Any], ...]

_DEEPEST = 6


@dataclass(eq=False)
class CallNode:
    """Its arguments have a `Made` or a `Fixed` in place of each tensor, but for parameters."""

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    order: int
    with_grad: bool = field(default_factory=torch.is_grad_enabled)
    autocast: torch.dtype | None = None

    def leaves(self) -> list[Any]:
        found: list[Any] = []
        map_leaves(found.append, (self.args, self.kwargs))
        return found


@dataclass(frozen=True, eq=False)
class Made:
    node: CallNode
    route: Route


@dataclass(frozen=True, eq=False)
class Fixed:
    """A value that no module made, such as a batch. If it is `written`, each step copies it."""

    value: Any
    written: bool = False
    # It has a gradient's history, which was made where we could not see.
    is_untraced: bool = False


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """It is simple enough for dynamo to trace."""
    if type(value) is dict:
        return {key: map_leaves(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([map_leaves(change, item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*[map_leaves(change, item) for item in value])
    return change(value)


class Nodes:
    """A node lives only as long as a tensor that it led to, so a long evaluation leaves nothing."""

    def __init__(self) -> None:
        self._made, self._fixed = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._order = count()

    def matters(self, arguments: Any) -> bool:
        """Says whether a call with these is part of a step, and not of preparing its data."""
        found: list[Any] = []
        map_leaves(found.append, arguments)
        tensors = [one for one in found if isinstance(one, torch.Tensor)]
        learns = torch.is_grad_enabled() and any(one.requires_grad for one in tensors)
        return learns or any(one in self._made for one in tensors)

    def begin(self, target: Any, args: Any, kwargs: Any, in_place: bool = False) -> CallNode:
        """Call it before the target runs, which may change its arguments."""
        own, named = map_leaves(self._stand_in, (tuple(args), dict(kwargs)))
        if in_place and isinstance(own[0], Fixed):
            own = (Fixed(own[0].value, True, own[0].is_untraced), *own[1:])
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda", "xpu", "mps"))
        autocast = next(map(torch.get_autocast_dtype, devices), None)
        return CallNode(target, own, named, next(self._order), autocast=autocast)

    def end(self, node: CallNode, result: Any) -> None:
        for route, tensor in _routes(result, ()):
            if not isinstance(tensor, torch.nn.Parameter):
                self._made[tensor] = Made(node, route)

    def made_in(self, value: Any) -> list[Made]:
        return [self._made[tensor] for _, tensor in _routes(value, ()) if tensor in self._made]

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, torch.nn.Parameter | torch.nn.Module):
            return value
        if not isinstance(value, torch.Tensor):
            inside = tensors_in(value) if isinstance(value, Mapping) or can_open(value) else []
            untraced = any(one.grad_fn for one in inside)
            return Fixed(map_tensors(_copied, value), False, untraced) if inside else value
        if value in self._made:
            return self._made[value]
        # A script may fill one tensor anew for each use, as a GAN does its labels.
        version = private.version_of(value)
        if self._fixed.get(value, (None,))[0] != version:
            self._fixed[value] = version, Fixed(_copied(value), False, bool(value.grad_fn))
        return self._fixed[value][1]


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    with torch.inference_mode(False):
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _routes(value: Any, route: Route) -> Iterator[tuple[Route, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield route, value
    elif len(route) < _DEEPEST and not isinstance(value, torch.nn.Module):
        steps: Any = ()
        if isinstance(value, Mapping | list | tuple):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            steps = (((False, key), item) for key, item in items)
        elif can_open(value):
            steps = (((True, name), item) for name, item in attributes(value).items())
        for step, item in steps:
            yield from _routes(item, (*route, step))
