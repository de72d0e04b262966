"""Keeps a float64 run in float64, where the model casts to float32 or makes tensors of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..measure.observation import EagerMode, schema_of

_WIDE = {torch.float32: torch.float64, torch.complex64: torch.complex128}


class Widening(EagerMode):
    """A cast to 16 bits or fewer is left alone, since its rounding is a part of the answer."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, schema_of(func)
        is_view = schema and any(one.alias_info for one in schema.returns)
        if schema is None or schema.is_mutable or is_view:
            return func(*args, **kwargs)
        # Random numbers are drawn as asked, or they would be other numbers.
        if torch.Tag.nondeterministic_seeded in func.tags:
            return _each(_from_32_bits, func(*args, **kwargs))
        given = [x for one in args for x in (one if type(one) in (list, tuple) else [one])]
        has_wide = any(getattr(one, "dtype", None) in _WIDE.values() for one in given)
        change = _from_any_width if has_wide else _from_32_bits
        kwargs = {name: change(one) for name, one in kwargs.items()}
        with _wide_by_default():
            return _each(_from_32_bits, func(*_each(change, args), **kwargs))


@contextmanager
def _wide_by_default() -> Iterator[None]:
    """A mask may be filled with `finfo(x.dtype).min`, which here is more than float32 can hold."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(_WIDE.get(usual, usual))
    try:
        yield
    finally:
        torch.set_default_dtype(usual)


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    is_plain = type(value) in (list, tuple)
    return type(value)(_each(change, one) for one in value) if is_plain else change(value)


def _from_32_bits(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return _WIDE.get(value, value)
    is_narrow = isinstance(value, torch.Tensor) and value.dtype in _WIDE
    return value.to(_WIDE[value.dtype]) if is_narrow else value


def _from_any_width(value: Any) -> Any:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.double() if is_float else _from_32_bits(value)
