"""Finds and changes the tensors inside whatever a model takes, holds and returns."""

import copy
import ctypes
import enum
import logging
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import BuiltinFunctionType, MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any

import torch

Change = Callable[[torch.Tensor], torch.Tensor]

_MUTABLE = (OrderedDict, dict, list, deque, set)
_SEQUENCES = (list, tuple, deque)
_CONTAINERS = (*_SEQUENCES, dict, MappingProxyType)


def attributes(value: Any) -> dict[str, Any]:
    """Returns the attributes in its `__dict__` and in its slots."""
    found = dict(getattr(value, "__dict__", {}))
    for name, slot in _slots(type(value)).items():  # type: ignore[arg-type]
        if hasattr(value, name):
            found[name] = slot.__get__(value)
    return found


def can_open(value: Any) -> bool:
    """Says whether all that it holds is in its items and attributes."""
    return _can_open(type(value))  # type: ignore[arg-type]


def parts(value: Any) -> list[tuple[str, Any]]:
    """Returns what it holds directly, each with a suffix for its name, such as `[0]` or `.keys`."""
    if isinstance(value, Mapping):
        items = [(f"[{key!r}]", item) for key, item in value.items()]
    elif isinstance(value, _SEQUENCES):
        items = [(f"[{index}]", item) for index, item in enumerate(value)]
    else:
        own = attributes(value) if can_open(value) else {}
        return [(f".{name}", item) for name, item in own.items()]
    # A subclass may repeat its items as attributes, and may have others.
    known = {id(None), *(id(item) for _, item in items)}
    own = attributes(value) if isinstance(value, _CONTAINERS) else {}
    return items + [(f".{name}", item) for name, item in own.items() if id(item) not in known]


def walk(
    value: Any,
    name: str,
    parts_of: Callable[[Any], list[tuple[str, Any]]] = parts,
    visits: int = 1,
) -> Iterator[tuple[str, Any]]:
    """Returns the value and all inside it, each with a name such as `output['logits'][0]`.

    Objects may all refer to each other, so each is opened at most `visits` times.
    """
    # Kept alive, so that no id is used twice.
    opened: dict[int, list[Any]] = defaultdict(list)
    waiting: list[tuple[str, Any, tuple[int, ...]]] = [(name, value, ())]
    while waiting:
        name, value, above = waiting.pop()
        yield name, value
        if id(value) in above or len(opened.get(id(value), ())) == visits:
            continue
        if inside := parts_of(value):
            if not (type(value) in _CONTAINERS or isinstance(value, tuple)):
                opened[id(value)].append(value)
            above = (*above, id(value))
            waiting += [(name + suffix, item, above) for suffix, item in reversed(inside)]


def named_tensors(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    return ((path, item) for path, item in walk(value, name) if isinstance(item, torch.Tensor))


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [tensor for _, tensor in named_tensors(value, "")]


def map_tensors(change: Change, value: Any) -> Any:
    """Returns a copy of every container and plain object in `value`, around the changed tensors.

    These are leaves, so that no step's backward pass reaches beyond its inputs.
    """
    tensors = tensors_in(value)
    done: dict[int, Any] = {}
    for old, new in change_together(change, tensors):
        if type(old) is torch.nn.Parameter:
            done[id(old)] = torch.nn.Parameter(new, old.requires_grad)
        else:
            done[id(old)] = new.requires_grad_(old.requires_grad)
    return _rebuilt(value, done)


def change_together(
    change: Change, tensors: Iterable[torch.Tensor]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Returns each tensor once, with what it became. Views that overlapped still do."""
    olds = {id(tensor): tensor for tensor in tensors}
    news = {key: change(old.detach()) for key, old in olds.items()}
    by_storage = defaultdict(list)
    for key, old in olds.items():
        if _moved_in_its_layout(old, news[key]):
            by_storage[old.untyped_storage().data_ptr(), old.dtype, news[key].dtype].append(old)
    for views in by_storage.values():
        spans = {id(view): _span(view) for view in views}
        overlapping = [
            view
            for view, (start, end) in zip(views, spans.values(), strict=True)
            if sum(start < stop and first < end for first, stop in spans.values()) > 1
        ]
        if overlapping:
            starts, ends = zip(*map(_span, overlapping), strict=True)
            storage = news[id(overlapping[0])].new_zeros(max(ends) - min(starts))
            for view, start in zip(overlapping, starts, strict=True):
                place = storage.as_strided(view.shape, view.stride(), start - min(starts))
                news[id(view)] = place.copy_(news[id(view)]).detach()
    return [(old, news[key]) for key, old in olds.items()]


def _moved_in_its_layout(old: torch.Tensor, new: torch.Tensor) -> bool:
    plain = type(new) is torch.Tensor and old.layout == new.layout == torch.strided
    if not plain or old.is_nested or old.is_quantized or not old.numel() or 0 in old.stride():
        return False
    strides = (old.stride(), torch.empty_like(old, device="meta").stride())
    return new.shape == old.shape and new.stride() in strides and new.data_ptr() != old.data_ptr()


def _span(view: torch.Tensor) -> tuple[int, int]:
    start = int(view.storage_offset())
    reach = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
    return start, start + reach + 1


def _rebuilt(value: Any, done: dict[int, Any]) -> Any:
    if id(value) in done or not can_open(value):
        return done.get(id(value), value)
    kind = type(value)
    new: Any
    if isinstance(value, tuple):
        items = [_rebuilt(item, done) for item in value]
        # Python's own subclasses may take other arguments. Those written in C take a sequence.
        in_c = isinstance(kind.__new__, BuiltinFunctionType) and kind.__new__ is not tuple.__new__
        new = done[id(value)] = kind(items) if in_c else tuple.__new__(kind, items)
    elif isinstance(value, MappingProxyType):
        new = done[id(value)] = kind({key: _rebuilt(item, done) for key, item in value.items()})
    elif isinstance(value, dict | list | deque):
        new = done[id(value)] = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            built_in(value).__setitem__(new, key, _rebuilt(item, done))
    elif attributes(value):
        base: Any = SimpleNamespace if isinstance(value, SimpleNamespace) else object
        new = done[id(value)] = base.__new__(kind)
    else:
        # With nothing in it, it can only stand for itself, as a sentinel does.
        return value
    for name, item in attributes(value).items():
        set_attribute(new, name, _rebuilt(item, done))
    return new


def built_in(container: Any) -> Any:
    """Returns its standard base class, whose methods work where a subclass is frozen."""
    return next(kind for kind in _MUTABLE if isinstance(container, kind))


def set_attribute(value: Any, name: str, item: Any) -> None:
    """It goes around any `__setattr__`, which may refuse."""
    if slot := _slots(type(value)).get(name):  # type: ignore[arg-type]
        slot.__set__(value, item)
    else:
        vars(value)[name] = item


@cache
def _slots(kind: type) -> dict[str, MemberDescriptorType]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }


@cache
def _can_open(kind: type) -> bool:
    if issubclass(kind, (*_CONTAINERS, SimpleNamespace)):
        return True
    # One of each is shared by the whole program, or owns something that a copy would close.
    if issubclass(kind, enum.Enum | logging.Logger) or hasattr(kind, "__del__"):
        return False
    # A class that is written in C keeps its state out of sight.
    bases = [vars(base) for base in kind.__mro__[:-1]]
    in_c = any(isinstance(base.get("__new__"), BuiltinFunctionType) for base in bases)
    return not in_c and (kind.__dictoffset__ != 0 or any("__slots__" in base for base in bases))


def raw_bytes(tensor: torch.Tensor) -> bytes:
    """It uses no numpy, which an interpreter may lack."""
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes) if dense.nbytes else b""


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
