"""The costs that a machine pays once, and that therefore belong in no model's cold start."""

import importlib
import platform
import time
from collections.abc import Callable
from contextlib import suppress

from . import private
from .protocol import ParentReady, Versions, WarmUp
from .toolchain import Toolchain


def warm(request: WarmUp, point_caches_at: Callable[[str], None]) -> ParentReady:
    dynamo, inductor = request.dynamo, request.inductor
    started = time.perf_counter()
    import torch

    if toolchain := Toolchain(request.toolchain_cache) if inductor else None:
        point_caches_at(f"{toolchain.folder}/parent-cache")
        toolchain.begin()
    importlib.import_module(".commands", __package__)
    if dynamo or inductor:
        private.import_dynamo()
        torch.compiler.list_backends()
    if request.ranks and torch.distributed.is_available():
        importlib.import_module(".parallel.commands", __package__)
    if inductor:
        _import_compiler()
    import_s = time.perf_counter() - started
    built, python = torch.version, platform.python_version()
    versions = Versions(
        import_s, torch.__version__, built.git_version, python, built.cuda, built.hip
    )
    prepared = toolchain.finish() if toolchain else (None, None)
    return ParentReady(versions, platform.libc_ver()[0], *prepared)


def _import_compiler() -> None:
    # What another build of torch lacks, its cases do not need.
    for name in private.COMPILER_MODULES:
        with suppress(ImportError):
            importlib.import_module(name)
    for name, function in private.COMPILER_SETUP:
        with suppress(ImportError, AttributeError, RuntimeError):
            getattr(importlib.import_module(name), function)()
