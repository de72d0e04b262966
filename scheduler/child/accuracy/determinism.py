"""Strict determinism, but for the operators that have no deterministic kernel.

`warn_only` would not do: under it, fused attention keeps the backward pass that adds in any order.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from .. import private
from ..measure.observation import EagerMode
from ..state.tensors import tensors_in

_REFUSAL = "does not have a deterministic implementation"


def is_refusal(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and _REFUSAL in str(error)


def for_eager() -> Callable[..., None]:
    """Returns torch's switch. The public one imports inductor, which takes seconds."""
    quick = private.SET_DETERMINISTIC
    return quick.get() if quick.exists() else torch.use_deterministic_algorithms


@contextmanager
def strict(on: bool = True) -> Iterator[None]:
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    for_eager()(True, warn_only=not on)
    try:
        yield
    finally:
        for_eager()(True, warn_only=warn_only)


class Exempting(EagerMode):
    """Under it, an operator with no deterministic form is exempted, in compiled code too."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **kwargs or {})
        except RuntimeError as error:
            if not is_refusal(error):
                raise
        _exempt(func, tensors_in(args)[0].device.type.upper())
        self.names.append(func.name())
        return func(*args, **kwargs or {})


@cache
def _exempt(operator: Any, key: str) -> torch.library.Library:
    """The cache keeps the library, and so its kernel, alive."""
    original: Any = torch.library.get_kernel(operator, key)

    def lenient(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with strict(False):
            return original.call_boxed(keys, *args, **kwargs)

    library = torch.library.Library(operator.namespace, "IMPL")
    library.impl(operator, lenient, key, with_keyset=True)
    return library
