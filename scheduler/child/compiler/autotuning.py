"""Inductor times kernels as it compiles. Under lanes it must have the device alone for that."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from ..protocol import Spec

# Asks the worker for the device, or gives it back, and waits for its answer.
ask_worker: Callable[[bool], None] = lambda _: None  # noqa: E731

_asking = threading.RLock()
_depth = 0


@contextmanager
def alone() -> Iterator[None]:
    global _depth
    with _asking:
        if not _depth:
            ask_worker(True)
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1
            if not _depth:
                ask_worker(False)


def keep_alone() -> None:
    """Every timing of inductor's goes through a method of its benchmarker."""
    module = sys.modules.get("torch._inductor.runtime.benchmarking")
    for kind in type(module.benchmarker).__mro__ if module else ():
        for name, method in vars(kind).items():
            if name.startswith("benchmark") and callable(method):
                setattr(kind, name, _kept_alone(method))


def is_out_of_reach(spec: Spec) -> bool:
    """cuDNN times its own kernels, and inductor can be told to do so in other processes."""
    config = sys.modules.get("torch._inductor.config")
    in_cudnn = spec.cudnn_benchmark and spec.device == "cuda"
    return in_cudnn or bool(config and config.autotune_in_subproc)


def _kept_alone(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def timed(*args: Any, **kwargs: Any) -> Any:
        with alone():
            return method(*args, **kwargs)

    return timed
