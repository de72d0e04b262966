"""Quick checks that a captured program is the right one. Each returns the mismatch, if any."""

from collections.abc import Callable
from typing import Any

from torch.jit._fuser import optimized_execution

from . import backends
from .accuracy import default_tolerance
from .closeness import Mismatch, Tensors, check_close
from .subject import Subject, seed_everything
from .tensors import named_tensors

# TorchScript profiles a graph before it optimises it.
_CALLS_UNTIL_OPTIMIZED = 3


def against_eager(subject: Subject) -> str | None:
    actual, eager = _outputs(subject, backends.prepare(subject)), _outputs(subject, subject.module)
    return _mismatch(subject, actual, eager, f"{subject.spec.backend} differs from eager")


def against_unoptimized(subject: Subject) -> str | None:
    forward = backends.prepare(subject)
    with optimized_execution(False):
        plain = _outputs(subject, forward)
    with optimized_execution(True):
        optimized = [_outputs(subject, forward) for _ in range(_CALLS_UNTIL_OPTIMIZED)][-1]
    return _mismatch(subject, optimized, plain, "TorchScript's optimisations change the result")


def _outputs(subject: Subject, forward: Callable[..., Any]) -> Tensors:
    seed_everything()
    with subject.autocast():
        output = forward(*subject.args, **subject.kwargs)
    return {name: tensor.detach().clone() for name, tensor in named_tensors(output, "output")}


def _mismatch(subject: Subject, actual: Tensors, expected: Tensors, headline: str) -> str | None:
    try:
        check_close(actual, expected, expected, 5 * default_tolerance(subject))
    except Mismatch as mismatch:
        return f"{headline}: {mismatch}"
    return None
