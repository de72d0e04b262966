"""The modules that a running script has, and what it calls them."""

import gc
import sys
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from types import FrameType
from typing import Any

import torch

from ... import private

_BATCH_SIZES = ("batch_size", "BATCH_SIZE", "train_batch_size", "per_device_train_batch_size")


def has_weights(module: torch.nn.Module) -> bool:
    """A loss or a transform has none, and is taken as plain functions."""
    is_begun = private.PARAMETERS.attribute in vars(module)
    return is_begun and next(module.parameters(), None) is not None


def frames() -> Iterator[FrameType]:
    """The innermost comes first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def whole_models() -> list[torch.nn.Module]:
    """Returns the live modules with weights that are no part of another, the largest first."""
    gc.collect()
    found = (one for one in gc.get_objects() if issubclass(type(one), torch.nn.Module))
    models = [*filter(has_weights, found)]
    parts = {id(part) for model in models for part in model.children()}
    return sorted((one for one in models if id(one) not in parts), key=lambda one: -weights_of(one))


def weights_of(module: torch.nn.Module) -> int:
    return sum(one.numel() for one in module.parameters() if not torch.nn.parameter.is_lazy(one))


def names() -> dict[int, str]:
    """Returns the script's variable for each module that has one, by the module's id."""
    return {
        id(one): name
        for name, one in [*_variables()][::-1]
        if issubclass(type(one), torch.nn.Module)
    }


def is_called(module: torch.nn.Module, name: str) -> bool:
    """`name` is a class's, or a variable's with perhaps a path such as `model.encoder`."""
    variable, _, path = name.partition(".")
    for value in (value for known, value in _variables() if known == variable):
        with suppress(AttributeError):
            if (attrgetter(path)(value) if path else value) is module:
                return True
    return type(module).__name__ == name


def stated_batch_sizes() -> list[int]:
    found = []
    for name, value in _variables():
        own = value if type(value) is dict else getattr(value, "__dict__", {})
        found += [value] * (name in _BATCH_SIZES) + [own.get(key) for key in _BATCH_SIZES]
    return [size for size in found if type(size) is int]


def _variables() -> Iterator[tuple[str, Any]]:
    for frame in frames():
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_library = "-packages/" in frame.f_code.co_filename or package in sys.stdlib_module_names
        if not (is_library or package == __name__.partition(".")[0]):
            yield from (
                (k, v) for k, v in (frame.f_globals | dict(frame.f_locals)).items() if k != "self"
            )
