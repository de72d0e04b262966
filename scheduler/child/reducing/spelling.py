"""Values and calls, spelled as Python that needs only torch."""

import enum
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from .. import private
from .numbers import spelled_number

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "matmul": "@"}
_SIGNS |= {"floordiv": "//", "mod": "%", "pow": "**", "and": "&", "or": "|", "xor": "^"}
_SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OF_TORCH = ("aten.", "prims.")
# A longer list of numbers is taken for the user's data.
_MOST_ITEMS = 64

# It spells a value that has no literal, or raises Unwritable.
SpellOther = Callable[[Any], str]


class Unwritable(Exception):
    """It cannot be expressed with torch and the standard library alone."""


def is_everywhere(module: str | None) -> bool:
    return (module or "").partition(".")[0] in ("torch", *sys.stdlib_module_names)


def spelled(value: Any, other: SpellOther) -> str:
    def each(items: Any) -> list[str]:
        if sum(isinstance(one, int | float) for one in items) > _MOST_ITEMS:
            raise Unwritable
        return [spelled(one, other) for one in items]

    if isinstance(value, enum.Enum):
        return f"{spelled(type(value), other)}.{value.name}"
    if simple := _simple(value):
        return simple
    if isinstance(value, slice):
        return f"slice({', '.join(each((value.start, value.stop, value.step)))})"
    if isinstance(value, tuple):
        return f"({', '.join(each(value))}{',' * (len(value) == 1)})"
    if isinstance(value, list):
        return f"[{', '.join(each(value))}]"
    if type(value) is dict:
        pairs = zip(each(value), each(value.values()), strict=True)
        return f"{{{', '.join(map(': '.join, pairs))}}}"
    return (callable(value) and name_in_torch(value)) or other(value)


def _simple(value: Any) -> str | None:
    if value is None or value is ... or isinstance(value, bool | range):
        return "..." if value is ... else repr(value)
    if isinstance(value, str):
        return repr(value).replace("$", r"\x24")
    if isinstance(value, int | float | complex):
        return spelled_number(value)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value)
    return repr(value.type) if isinstance(value, torch.device) else None


def name_in_torch(function: Any) -> str | None:
    name = getattr(function, "__name__", "")
    functional, nn = torch.nn.functional, torch.nn
    homes = {"torch": torch, "F": functional, "nn": nn, "torch.optim": torch.optim}
    homes |= {f"torch.{one}": getattr(torch, one) for one in ("linalg", "fft", "special")}
    for home, module in homes.items():
        short = name.removeprefix(f"{home.removeprefix('torch.')}_")
        for spelling in (name, short, short.lstrip("_"), short.replace("_", "")):
            if vars(module).get(spelling) is function:
                return f"{home}.{spelling}"
    return _private_name(function)


def _private_name(function: Any) -> str | None:
    """Names a function of torch that has no public name. An operator of a library gets none."""
    for kind in (private.OPERATOR, private.OVERLOADED_OPERATOR):
        if kind.exists() and isinstance(function, kind.get()):
            return f"torch.ops.{function}" if str(function).startswith(_OF_TORCH) else None
    name = getattr(function, "__name__", "")
    for home in (private.NATIVE_LAYERS, private.NATIVE_FUNCTIONS):
        with suppress(private.Lacking):
            if getattr(home.get(), name, None) is function:
                return f"{home}.{name}"
    return None


def spelled_arguments(args: Any, kwargs: dict[str, Any], other: SpellOther) -> str:
    named = (f"{name}={spelled(value, other)}" for name, value in kwargs.items())
    return ", ".join([*(spelled(one, other) for one in args), *named])


def spelled_call(function: Any, args: Any, kwargs: dict[str, Any], other: SpellOther) -> str:
    name = getattr(function, "__name__", "")
    if name == "__get__":
        return f"{other(args[0])}.{function.__self__.__name__}"
    if name == "__set__":
        return f"{other(args[0])}.{function.__self__.__name__} = {spelled(args[1], other)}"
    if not (args and isinstance(args[0], torch.Tensor) and _is_method(function)):
        return f"{spelled(function, other)}({spelled_arguments(args, kwargs, other)})"
    if name in ("__getitem__", "__setitem__"):
        indexes = args[1] if type(args[1]) is tuple and len(args[1]) > 1 else [args[1]]
        code = f"{other(args[0])}[{', '.join(_index(one, other) for one in indexes)}]"
        return code if name == "__getitem__" else f"{code} = {spelled(args[2], other)}"
    plain = name.strip("_") if name.endswith("__") else name
    is_reflected = name.startswith("__r") and plain[1:] in _SIGNS
    if len(args) == 2 and not kwargs and (sign := _SIGNS.get(plain[is_reflected:])):
        sides = [spelled(one, other) for one in (args[::-1] if is_reflected else args)]
        return f" {sign} ".join(f"({one})" if one.startswith("-") else one for one in sides)
    return f"{other(args[0])}.{name}({spelled_arguments(args[1:], kwargs, other)})"


def _is_method(function: Any) -> bool:
    owner = getattr(function, "__qualname__", "").partition(".")[0]
    return owner in ("Tensor", "TensorBase")


def _index(index: Any, other: SpellOther) -> str:
    if not isinstance(index, slice):
        return spelled(index, other)
    parts = (index.start, index.stop, index.step)
    return ":".join("" if one is None else spelled(one, other) for one in parts).removesuffix(":")
