"""Quick checks that a captured program is the right one. Each returns the mismatch, if any."""

from collections.abc import Callable
from typing import Any

import torch

from ..compiler import backends
from ..model.loaded_model import LoadedModel
from ..model.model_state import ModelState
from ..protocol import WITHOUT_REFERENCE
from .check import default_tolerance
from .closeness import NotClose, Values, check_close
from .step_result import take_step

# TorchScript profiles a graph before it optimises it.
_CALLS_UNTIL_OPTIMIZED = 3


def against_eager(loaded: LoadedModel) -> str | None:
    state = ModelState(loaded)
    actual, eager = _outputs(state, backends.prepare(loaded)), _outputs(state, loaded.module)
    return _mismatch(state, actual, eager, f"{loaded.spec.backend} differs from eager")


def against_unoptimized(loaded: LoadedModel) -> str | None:
    state, forward = ModelState(loaded), backends.prepare(loaded)
    jit: Any = torch.jit
    with jit.optimized_execution(False):
        plain = _outputs(state, forward)
    with jit.optimized_execution(True):
        optimized = [_outputs(state, forward) for _ in range(_CALLS_UNTIL_OPTIMIZED)][-1]
    return _mismatch(state, optimized, plain, "TorchScript's optimisations change the result")


def _outputs(state: ModelState, forward: Callable[..., Any]) -> Values:
    state.begin_run()
    values = take_step(state, forward, with_backward=False).values
    return {name: value for name, value in values.items() if name.startswith("output")}


def _mismatch(state: ModelState, actual: Values, expected: Values, headline: str) -> str | None:
    state.begin_run()
    try:
        check_close(actual, expected, {}, WITHOUT_REFERENCE * default_tolerance(state.loaded.spec))
    except NotClose as mismatch:
        return f"{headline}: {mismatch}"
    return None
