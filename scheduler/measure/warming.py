"""The costs that a machine pays once, and that therefore belong in no model's cold start."""

import importlib
import importlib.util
import platform
import time

from .wire import Reply, describe_error

# What the first torch.compile would otherwise import on the clock.
_COMPILER_MODULES = (
    "torch._dynamo.backends.inductor",
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torch._inductor.fx_passes.mkldnn_fusion",
)
_EMPTY_KERNEL = '#include <torch/csrc/inductor/cpp_prefix.h>\nextern "C" void kernel(float* x) {}'


def warm(dynamo: bool, inductor: bool) -> Reply:
    started = time.perf_counter()
    import torch

    importlib.import_module(".commands", __package__)
    if dynamo or inductor:
        importlib.import_module("torch._dynamo")
    for name in _COMPILER_MODULES if inductor else ():
        # These are private, so other releases of torch may lack some.
        if importlib.util.find_spec(name):
            importlib.import_module(name)
    return {
        "import_s": time.perf_counter() - started,
        "torch_version": torch.__version__,
        "torch_git_version": torch.version.git_version,
        "python_version": platform.python_version(),
        "libc": platform.libc_ver()[0],
        **(_prepare_toolchain() if inductor else {}),
    }


def _prepare_toolchain() -> Reply:
    """Building a kernel makes inductor probe the vector ISA and precompile its headers."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    started = time.perf_counter()
    try:
        CppPythonBindingsCodeCache.load_pybinding(["float*"], _EMPTY_KERNEL)
    except Exception as error:
        # Only the worker knows whether its cases need C++ at all.
        return {"toolchain_error": describe_error(error)}
    return {"toolchain_s": time.perf_counter() - started}
