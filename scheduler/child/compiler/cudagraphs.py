"""The rules of cudagraphs: a replay writes over whatever the step before it returned."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from .. import private
from ..protocol import Spec

_recordings = 0


def recordings() -> int:
    return _recordings


@cache
def count_recordings() -> None:
    """A graph is recorded anew whenever a weight has moved, and no counter of torch's shows it."""
    begin = torch.cuda.CUDAGraph.capture_begin

    def counted(*args: Any, **kwargs: Any) -> None:
        global _recordings
        _recordings += 1
        begin(*args, **kwargs)

    torch.cuda.CUDAGraph.capture_begin = counted  # type: ignore[method-assign]


def as_one_step(step: Callable[..., Any], spec: Spec) -> Callable[..., Any]:
    """Cudagraph outputs stay valid throughout the step, however often it calls compiled code."""
    if not spec.uses_cudagraphs:
        return step

    def marked(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return step(*args, **kwargs)

    return marked


def clear_gradients(leaves: list[torch.Tensor]) -> None:
    """A gradient is an output too, so the next step must not add to it."""
    for leaf in leaves:
        leaf.grad = None


@contextmanager
def not_replayed(spec: Spec) -> Iterator[None]:
    """The same kernels run one by one, so that the allocator sees what they hold, as in eager."""
    if not spec.uses_cudagraphs:
        yield
        return
    with private.NO_REPLAY.set_for_now(True):
        yield
