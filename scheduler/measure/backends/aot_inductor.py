"""torch.export, compiled ahead of time by AOTInductor."""

import tempfile
from collections.abc import Callable
from typing import Any

import torch

from ..subject import Subject
from .export import export
from .inductor import configure

INFERENCE_ONLY = True


def prepare(subject: Subject) -> Callable[..., Any]:
    configure(subject.spec)
    package = f"{tempfile.mkdtemp()}/model.pt2"
    with subject.autocast():
        torch._inductor.aoti_compile_and_package(export(subject), package_path=package)
    loaded: Callable[..., Any] = torch._inductor.aoti_load_package(package)
    return loaded
