"""Any backend that is registered with dynamo."""

from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo

from ...errors import CaseFailure
from ...model.loaded_model import LoadedModel

USES_DYNAMO = True


def prepare(loaded: LoadedModel, backend: str | None = None) -> Callable[..., Any]:
    # Either would turn a failure into a quiet eager run, and a speedup of 1.00x.
    torch._dynamo.config.suppress_errors = False
    torch._dynamo.config.fail_on_recompile_limit_hit = True

    if loaded.spec.dynamic == "batch":
        for tensor, dimension in batch_dimensions(loaded):
            if loaded.spec.unbacked:
                # One symbol for all inputs. The hint is for tuning, and no guard comes of it.
                size = tensor.size(dimension)
                shared = {"shape_id": f"batch of {size}", "hint_override": size, "min": 1}
                torch._dynamo.decorators.mark_unbacked(tensor, dimension, **shared)
            else:
                torch._dynamo.mark_dynamic(tensor, dimension)
    dynamic = True if loaded.spec.dynamic == "shapes" else None
    backend, whole = backend or loaded.spec.backend, loaded.spec.nopython
    return torch.compile(loaded.module, backend=backend, dynamic=dynamic, fullgraph=whole)


def batch_dimensions(loaded: LoadedModel) -> list[tuple[torch.Tensor, int]]:
    size, known = loaded.spec.batch_size, zip(loaded.inputs, loaded.batch_dimensions, strict=True)
    found = [(tensor, dimension) for tensor, dimensions in known for dimension in dimensions]
    if not found:
        raise CaseFailure(f"no input has a dimension of {size}, so none can be made dynamic")
    return found
