"""torch.export, compiled ahead of time by AOTInductor."""

import tempfile
from collections.abc import Callable
from typing import Any

import torch

from ...model.loaded_model import LoadedModel
from .. import generated_code
from .export import export
from .inductor import configure


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    configure(loaded.spec)
    package = f"{tempfile.mkdtemp()}/model.pt2"
    with loaded.autocast():
        torch._inductor.aoti_compile_and_package(export(loaded), package_path=package)
    generated_code.keep_package(package)
    program: Callable[..., Any] = torch._inductor.aoti_load_package(package)
    return program
