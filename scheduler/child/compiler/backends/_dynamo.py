"""Any backend that is registered with dynamo."""

from collections.abc import Callable
from typing import Any

import torch

from ... import private
from ...errors import CaseFailure
from ...model.loaded_model import LoadedModel

USES_DYNAMO = True


def prepare(loaded: LoadedModel, backend: str | None = None) -> Callable[..., Any]:
    # Either would turn a failure into a quiet eager run, and a speedup of 1.00x.
    private.SUPPRESS_ERRORS.set_if_there(False)
    private.FAIL_AT_LIMIT.set_if_there(True)

    if loaded.spec.dynamic == "batch":
        for tensor, dimension in batch_dimensions(loaded):
            if loaded.spec.unbacked:
                _mark_unbacked(tensor, dimension)
            else:
                private.MARK_DYNAMIC.get()(tensor, dimension)
    dynamic = True if loaded.spec.dynamic == "shapes" else None
    backend, whole = backend or loaded.spec.backend, loaded.spec.nopython
    return torch.compile(loaded.module, backend=backend, dynamic=dynamic, fullgraph=whole)


def _mark_unbacked(tensor: torch.Tensor, dimension: int) -> None:
    """All inputs get one symbol. The hint is for tuning, and no guard comes of it."""
    mark, size = private.MARK_UNBACKED.get(), tensor.size(dimension)
    wanted = {
        private.UNBACKED_SYMBOL: f"batch of {size}",
        private.UNBACKED_HINT: size,
        private.UNBACKED_LEAST: 1,
    }
    mark(tensor, dimension, **{str(one.keyword): x for one, x in wanted.items() if one.exists()})


def batch_dimensions(loaded: LoadedModel) -> list[tuple[torch.Tensor, int]]:
    size, known = loaded.spec.batch_size, zip(loaded.inputs, loaded.batch_dimensions, strict=True)
    found = [(tensor, dimension) for tensor, dimensions in known for dimension in dimensions]
    if not found:
        raise CaseFailure(f"no input has a dimension of {size}, so none can be made dynamic")
    return found
