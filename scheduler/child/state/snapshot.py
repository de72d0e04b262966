"""Puts back the inputs that a step has changed or used up, so that the next does the same work."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from .tensors import attributes, built_in, can_open, set_attribute, walk

_Restore = Callable[[], bool]
_RANDOM_SOURCES = {
    *(f"{torch.Generator.__module__}.Generator", "random.Random"),
    *("numpy.random._generator.Generator", "numpy.random.mtrand.RandomState"),
}


class Rewindable(Iterator[Any]):
    """It keeps an iterator's place in an attribute, so that a snapshot can put it back."""

    def __init__(self, source: Iterator[Any]) -> None:
        self._item_at, self._place = cache(lambda _: next(source)), 0

    def __next__(self) -> Any:
        item = self._item_at(self._place)
        self._place += 1
        return item


def rewindable(value: Any) -> Any:
    return Rewindable(value) if isinstance(value, Iterator) else value


class Snapshot:
    """It restores in place, since compiled code is tied to the very tensors that it was given."""

    def __init__(self, inputs: Any, with_tensors: bool = True) -> None:
        found = {id(part): part for _, part in walk(inputs, "")}.values()
        parts = (part for part in found if with_tensors or not isinstance(part, torch.Tensor))
        self._restorers = [restorer for part in parts if (restorer := _restorer(part))]

    def restore(self) -> bool:
        """Returns whether anything had changed."""
        return sum(restore() for restore in self._restorers) > 0


def _restorer(value: Any) -> _Restore | None:
    if isinstance(value, torch.Tensor):
        dense = value.layout == torch.strided and not (value.is_nested or value.is_quantized)
        return _tensor_restorer(value) if dense else None
    if hasattr(type(value), "__array_interface__") and hasattr(type(value), "__setitem__"):
        return _array_restorer(value)
    if f"{type(value).__module__}.{type(value).__name__}" in _RANDOM_SOURCES:
        return _random_restorer(value)
    if isinstance(value, dict | list | deque | set):
        return _container_restorer(value)
    return _object_restorer(value) if can_open(value) else None


def _tensor_restorer(tensor: torch.Tensor) -> _Restore:
    saved, layout = tensor.detach().clone(), (tensor.size(), tensor.stride())

    @torch.no_grad()
    def restore() -> bool:
        if reshaped := (tensor.size(), tensor.stride()) != layout:
            tensor.as_strided_(*layout)
        if changed := not torch.equal(tensor, saved):
            tensor.copy_(saved)
        return reshaped or changed

    return restore


def _array_restorer(array: Any) -> _Restore:
    saved = array.copy()

    def restore() -> bool:
        if changed := array.tobytes() != saved.tobytes():
            array[...] = saved
        return bool(changed)

    return restore


def _random_restorer(source: Any) -> _Restore:
    put_back: Callable[[], object]
    if isinstance(source, random.Random):
        put_back = partial(source.setstate, source.getstate())
    elif hasattr(source, "bit_generator"):
        put_back = partial(setattr, source.bit_generator, "state", source.bit_generator.state)
    else:
        put_back = partial(source.set_state, source.get_state())

    def restore() -> bool:
        """Other random numbers are the same work, so drawing them counts as no change."""
        put_back()
        return False

    return restore


def _container_restorer(container: Any) -> _Restore:
    kind, is_dict = built_in(container), isinstance(container, dict)

    def identities() -> list[int]:
        return [*map(id, container), *map(id, container.values() if is_dict else ())]

    saved, before = list(container.items() if is_dict else container), identities()

    def restore() -> bool:
        if changed := identities() != before:
            kind.clear(container)
            (kind.extend if kind in (list, deque) else kind.update)(container, saved)
        return changed

    return restore


def _object_restorer(value: Any) -> _Restore:
    saved = attributes(value)

    def restore() -> bool:
        now = attributes(value)
        for name in now.keys() - saved.keys():
            object.__delattr__(value, name)
        changed = [name for name in saved if name not in now or now[name] is not saved[name]]
        for name in changed:
            set_attribute(value, name, saved[name])
        return bool(changed) or now.keys() != saved.keys()

    return restore
