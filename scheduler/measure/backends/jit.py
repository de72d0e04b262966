"""TorchScript: scripted where the model allows it, else traced."""

from collections.abc import Callable
from typing import Any

import torch

from ..subject import Subject
from ..wire import describe_error

MAY_MISCAPTURE = True


def prepare(subject: Subject) -> Callable[..., Any]:
    try:
        captured: Callable[..., Any] = torch.jit.script(subject.module)
    except Exception as error:
        print(f"jit: tracing, because scripting failed with {describe_error(error)}")
        captured = _trace(subject)
    return captured


def _trace(subject: Subject) -> Any:
    # Tracing runs the model, which must not count as a step in its running statistics.
    buffers = [(buffer, buffer.clone()) for buffer in subject.module.buffers()]
    inputs = {"example_kwarg_inputs": subject.kwargs} if subject.kwargs else {}
    with subject.autocast():
        # Casts that autocast had cached would be captured as constants.
        torch.set_autocast_cache_enabled(False)
        traced = torch.jit.trace(
            subject.module, subject.args or None, check_trace=False, strict=False, **inputs
        )
    for buffer, before in buffers:
        buffer.copy_(before)
    return traced
