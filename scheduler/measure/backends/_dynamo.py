"""Any backend that is registered with dynamo."""

from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo

from ..subject import Subject
from ..wire import Verdict

USES_DYNAMO = True


def prepare(subject: Subject, backend: str | None = None) -> Callable[..., Any]:
    # Either would turn a failure into a quiet eager run, and a speedup of 1.00x.
    torch._dynamo.config.suppress_errors = False
    torch._dynamo.config.fail_on_recompile_limit_hit = True

    if subject.spec.dynamic == "batch":
        for tensor, dimension in batch_dimensions(subject):
            torch._dynamo.mark_dynamic(tensor, dimension)
    dynamic = True if subject.spec.dynamic == "shapes" else None
    return torch.compile(subject.module, backend=backend or subject.spec.backend, dynamic=dynamic)


def batch_dimensions(subject: Subject) -> list[tuple[torch.Tensor, int]]:
    """In each input that has one, the first dimension that is as long as the batch."""
    size = subject.spec.batch_size
    found = [(t, list(t.shape).index(size)) for t in subject.inputs if size in t.shape]
    if not found:
        raise Verdict(f"no input has a dimension of {size}, so none can be made dynamic")
    return found
