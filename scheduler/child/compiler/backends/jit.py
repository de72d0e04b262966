"""TorchScript: scripted where the model allows it, else traced."""

from collections.abc import Callable
from typing import Any

import torch

from ...errors import describe_error
from ...model.loaded_model import LoadedModel

MAY_MISCAPTURE = True


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    try:
        captured: Callable[..., Any] = torch.jit.script(loaded.module)
    except Exception as error:
        print(f"jit: tracing, because scripting failed with {describe_error(error)}")
        captured = _trace(loaded)
    return captured


def _trace(loaded: LoadedModel) -> Any:
    # Tracing runs the model, which must not count as a step in its running statistics.
    buffers = [(buffer, buffer.clone()) for buffer in loaded.module.buffers()]
    inputs = {"example_kwarg_inputs": loaded.kwargs} if loaded.kwargs else {}
    with loaded.autocast():
        # Casts that autocast had cached would be captured as constants.
        torch.set_autocast_cache_enabled(False)
        traced = torch.jit.trace(
            loaded.module, loaded.args or None, check_trace=False, strict=False, **inputs
        )
    for buffer, before in buffers:
        buffer.copy_(before)
    return traced
