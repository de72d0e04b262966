"""torch.export, with the exported graph run as it is."""

from collections.abc import Callable
from typing import Any

import torch

from ...model.loaded_model import LoadedModel
from ._dynamo import batch_dimensions


def export(loaded: LoadedModel) -> torch.export.ExportedProgram:
    shapes = torch.export.ShapesCollection()
    if loaded.spec.dynamic == "batch":
        found = batch_dimensions(loaded)
        for tensor, _ in found:
            shapes[tensor] = {k: torch.export.Dim.DYNAMIC for one, k in found if one is tensor}
    elif loaded.spec.dynamic == "shapes":
        for tensor in loaded.inputs:
            shapes[tensor] = dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO)
    return torch.export.export(
        loaded.module, loaded.args, loaded.kwargs, dynamic_shapes=shapes or None
    )


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    with loaded.autocast():
        return export(loaded).module()
