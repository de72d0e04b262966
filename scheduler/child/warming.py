"""The costs that a machine pays once, and that therefore belong in no model's cold start."""

import importlib
import platform
import time
from collections.abc import Callable
from contextlib import suppress

from .protocol import ParentReady, Versions, WarmUp
from .toolchain import Toolchain

# What the first torch.compile would otherwise import on the clock.
_COMPILER_MODULES = (
    "torch._dynamo.backends.inductor",
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torch._inductor.fx_passes.mkldnn_fusion",
    "torch._inductor.fx_passes.fuse_attention",
    "torch._inductor.fx_passes.pad_mm",
    "torch._inductor.choices",
    "torch.distributed.tensor.experimental._func_map",
    "torch.export._trace",
    "sympy.physics.units",
    "sympy.tensor.tensor",
)
# These import code generators, or hash the installed torch and triton, and remember the result.
_COMPILER_SETUP = (
    ("torch._inductor.codegen.common", "init_backend_registration"),
    ("torch._inductor.codecache", "torch_key"),
    ("torch._inductor.runtime.triton_compat", "triton_key"),
)


def warm(request: WarmUp, point_caches_at: Callable[[str], None]) -> ParentReady:
    dynamo, inductor = request.dynamo, request.inductor
    started = time.perf_counter()
    import torch

    if toolchain := Toolchain(request.toolchain_cache) if inductor else None:
        point_caches_at(f"{toolchain.folder}/parent-cache")
        toolchain.begin()
    importlib.import_module(".commands", __package__)
    if dynamo or inductor:
        importlib.import_module("torch._dynamo")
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
    # All of it is private, and what another build of torch lacks, its cases do not need.
    for name in _COMPILER_MODULES:
        with suppress(ImportError):
            importlib.import_module(name)
    for name, function in _COMPILER_SETUP:
        with suppress(ImportError, AttributeError, RuntimeError):
            getattr(importlib.import_module(name), function)()
