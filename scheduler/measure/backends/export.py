"""torch.export, with the exported graph run as it is."""

from collections.abc import Callable
from typing import Any

import torch

from ..subject import Subject
from ._dynamo import batch_dimensions

INFERENCE_ONLY = True


def export(subject: Subject) -> torch.export.ExportedProgram:
    shapes = torch.export.ShapesCollection()
    if subject.spec.dynamic == "batch":
        for tensor, dimension in batch_dimensions(subject):
            shapes[tensor] = {dimension: torch.export.Dim.DYNAMIC}
    elif subject.spec.dynamic == "shapes":
        for tensor in subject.inputs:
            shapes[tensor] = dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO)
    return torch.export.export(
        subject.module, subject.args, subject.kwargs, dynamic_shapes=shapes or None
    )


def prepare(subject: Subject) -> Callable[..., Any]:
    with subject.autocast():
        return export(subject).module()
