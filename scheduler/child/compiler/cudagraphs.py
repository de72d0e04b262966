"""The rules of cudagraphs: a replay writes over whatever the step before it returned."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..protocol import Spec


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
    with sys.modules["torch._inductor.config"].patch({"triton.force_cudagraphs_warmup": True}):
        yield
