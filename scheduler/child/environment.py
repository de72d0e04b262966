"""What an interpreter has installed, and how its torch is set. It imports nothing to find out."""

import os
import platform
import re
import subprocess
import sys
import warnings
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

import torch

from ...schemas.evidence import Environment
from . import private

_SWITCHES = (
    *("backends.mkldnn.enabled", "backends.mkldnn.matmul.fp32_precision"),
    *("backends.cudnn.enabled", "backends.cudnn.benchmark", "backends.cudnn.deterministic"),
    *("backends.cudnn.conv.fp32_precision", "backends.cuda.matmul.fp32_precision"),
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    *("backends.cuda.flash_sdp_enabled", "backends.cuda.mem_efficient_sdp_enabled"),
    *("backends.cuda.cudnn_sdp_enabled", "backends.mha.get_fastpath_enabled"),
    *("are_deterministic_algorithms_enabled", "is_anomaly_enabled", "get_default_dtype"),
)
# Other text may be a path, which differs in every process, or an address with a secret in it.
_WORD = re.compile(r"[\w.-]{0,24}")
_NEVER_STORED = re.compile(r"key|token|secret|_id$|_dir|_tag$")


def describe() -> Environment:
    tools = {"python": platform.python_version(), "libc": " ".join(platform.libc_ver())}
    with suppress(OSError, subprocess.SubprocessError):
        asking = [os.environ.get("CXX", "g++"), "--version"]
        said = subprocess.run(asking, capture_output=True, text=True, timeout=30, check=True)
        tools["compiler"] = said.stdout.partition("\n")[0]
    packages = _packages() | {"torch": str(torch.__version__)}
    return Environment(packages, tools, {}, torch_settings(of_compiler=True))


def torch_settings(of_compiler: bool) -> dict[str, str]:
    found = {}
    for name in _SWITCHES:
        # Not every release has each, and some refuse to be read once set in two ways.
        with suppress(AttributeError, RuntimeError):
            value = attrgetter(name)(torch)
            found[f"torch.{name}"] = str(value() if callable(value) else value)
    # Reading a retired setting warns, and the log is the model's.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for config in private.SETTINGS if of_compiler else ():
            for name in config.get() if config.module in sys.modules and config.exists() else ():
                value = getattr(config.owner(), name, None)
                simple = isinstance(value, int | float | str | None) and _WORD.fullmatch(str(value))
                if simple and not _NEVER_STORED.search(name):
                    found[f"{config.module}.{name}"] = str(value)
    return found


def modules() -> list[str]:
    return sorted({_plain(name.partition(".")[0]) for name in [*sys.modules]})


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


def _packages() -> dict[str, str]:
    """Versions are read from folder names, since reading metadata takes a hundred times as long."""
    folders = (one for entry in reversed(sys.path) for one in Path(entry).glob("*.dist-info"))
    named = (folder.stem.partition("-") for folder in folders)
    return {_plain(name): version for name, _, version in named}
