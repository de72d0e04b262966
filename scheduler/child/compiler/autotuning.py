"""Kernels are chosen by timing them, which needs the device alone and is partly luck."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from typing import Any

from .. import private
from ..protocol import Spec

# Asks the worker for the device, or gives it back, and waits for its answer.
ask_worker: Callable[[bool], None] = lambda _: None  # noqa: E731

# The files in which inductor, Triton and MIOpen keep their choices, by each cache's variable.
_CHOICES = {
    "TORCHINDUCTOR_CACHE_DIR": "*.best_config",
    "TRITON_CACHE_DIR": "*.autotune.json",
    "MIOPEN_USER_DB_PATH": "*db.txt",
}

_asking = threading.Lock()
_holders = 0


def forget_choices() -> None:
    """The compiled kernels stay, so the next process only has to time them again."""
    for variable, pattern in _CHOICES.items():
        for file in [*Path(os.environ[variable]).rglob(pattern)]:
            file.unlink(missing_ok=True)


@contextmanager
def alone() -> Iterator[None]:
    """It holds no lock meanwhile: a backward pass tunes on autograd's thread, while ours waits."""
    _add_holders(1)
    try:
        yield
    finally:
        _add_holders(-1)


def _add_holders(change: int) -> None:
    global _holders
    with _asking:
        before, _holders = _holders, _holders + change
        if bool(before) != bool(_holders):
            ask_worker(bool(_holders))


def kept_from_other_lanes(spec: Spec) -> AbstractContextManager[None]:
    """Returns what a first call runs within. Tuning that we cannot see has all of it alone."""
    if not spec.has_lanes:
        return nullcontext()
    is_unseen = spec.cudnn_benchmark and spec.device == "cuda"
    if private.has_imported_dynamo():
        try:
            _keep_benchmarks_alone()
            is_unseen |= bool(private.TUNES_ELSEWHERE.get())
        except private.Lacking:
            is_unseen = True
    return alone() if is_unseen else nullcontext()


def _keep_benchmarks_alone() -> None:
    """Every timing of inductor's goes through a method of its benchmarker."""
    for kind in type(private.BENCHMARKER.get()).__mro__:
        for name, method in vars(kind).items():
            if name.startswith("benchmark") and callable(method):
                setattr(kind, name, _kept_alone(method))


def _kept_alone(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def timed(*args: Any, **kwargs: Any) -> Any:
        with alone():
            return method(*args, **kwargs)

    return timed
