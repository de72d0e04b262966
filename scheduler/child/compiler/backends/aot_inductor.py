"""torch.export, compiled ahead of time by AOTInductor."""

import tempfile
from collections.abc import Callable
from typing import Any

from ... import private
from ...model.loaded_model import LoadedModel
from .. import generated_code
from .export import export
from .inductor import configure


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    compile_to_package, load = private.AOT_COMPILE.get(), private.AOT_LOAD.get()
    configure(loaded.spec)
    package = f"{tempfile.mkdtemp()}/model.pt2"
    with loaded.autocast():
        compile_to_package(export(loaded), package_path=package)
    generated_code.keep_package(package)
    program: Callable[..., Any] = load(package)
    return program
