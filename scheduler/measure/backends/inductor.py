"""torch.compile with inductor."""

from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config

from ..spec import Spec
from ..subject import Subject
from . import _dynamo

USES_DYNAMO = True


def configure(spec: Spec) -> None:
    """Set for the whole process, which has only this case: dynamo reads some of it too."""
    config = torch._inductor.config
    options = torch._inductor.list_mode_options(spec.compile_mode or "default")
    options["triton.cudagraphs"] = spec.uses_cudagraphs
    if spec.freezing:
        options["freezing"] = True
    if spec.kind == "accuracy":
        # Makes dropout draw the same numbers as it does in eager.
        options["fallback_random"] = True
    for name, value in options.items():
        setattr(config, name, value)


def prepare(subject: Subject) -> Callable[..., Any]:
    configure(subject.spec)
    compiled = _dynamo.prepare(subject)
    if not subject.spec.uses_cudagraphs:
        return compiled

    def marked(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(*args, **kwargs)

    return marked
