"""The costs that a machine pays once, and that therefore belong in no model's cold start."""

import importlib
import os
import platform
import sys
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

from .errors import describe_error
from .protocol import ParentReady, Versions, WarmUp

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
_EMPTY_KERNEL = '#include <torch/csrc/inductor/cpp_prefix.h>\nextern "C" void kernel(float* x) {}'


def warm(request: WarmUp) -> ParentReady:
    dynamo, inductor = request.dynamo, request.inductor
    started = time.perf_counter()
    import torch

    helper = _begin_headers() if inductor else None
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
    toolchain = _prepare_toolchain(helper) if inductor else (None, None)
    return ParentReady(versions, platform.libc_ver()[0], *toolchain)


def _import_compiler() -> None:
    # All of it is private, and what another build of torch lacks, its cases do not need.
    for name in _COMPILER_MODULES:
        with suppress(ImportError):
            importlib.import_module(name)
    for name, function in _COMPILER_SETUP:
        with suppress(ImportError, AttributeError, RuntimeError):
            getattr(importlib.import_module(name), function)()


def _build_empty_kernel() -> None:
    """This makes inductor probe the vector ISA and precompile its headers, under file locks."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    CppPythonBindingsCodeCache.load_pybinding(["float*"], _EMPTY_KERNEL)


def _begin_headers() -> int | None:
    """Headers take longest, so a child builds them while we import. Returns the child's id."""
    config = importlib.import_module("torch._inductor.codecache").config
    if not _mark("began"):
        return None
    if helper := os.fork():
        return helper
    try:
        # Should the probe disagree, these headers are for other flags, and go unused.
        config.cpp.vec_isa_ok = True
        _build_empty_kernel()
    finally:
        os._exit(0)


def _prepare_toolchain(helper: int | None) -> tuple[float | None, str | None]:
    """Returns the seconds that it took, or else its error."""
    try:
        _build_empty_kernel()
    except Exception as error:
        # Only the worker knows whether its cases need C++ at all.
        return None, describe_error(error)
    finally:
        if helper:
            os.waitpid(helper, 0)
    _mark("ended")
    return _marker("ended").stat().st_mtime - _marker("began").stat().st_mtime, None


def _marker(event: str) -> Path:
    """Parents that share a folder share the work, so it is timed from whichever got there first."""
    build = zlib.crc32(str(sys.modules["torch"].__file__).encode())
    return Path(tempfile.gettempdir(), f"toolchain-{build}-{event}")


def _mark(event: str) -> bool:
    """Says whether this parent is the first to get there."""
    try:
        _marker(event).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
