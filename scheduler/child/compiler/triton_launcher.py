"""Triton's launcher, which it compiles from C into every empty cache, at a model's cost."""

import importlib
import os
import shutil
import tempfile
from pathlib import Path

# Read in the warm parent, so it is the toolchain's folder and not a case's.
_SHARED = Path(tempfile.gettempdir(), "triton-launcher")


def prepare() -> None:
    """The warm parent must not call this, since finding the active driver initialises the card."""
    try:
        driver = importlib.import_module("triton.runtime.driver").driver
    except ImportError:
        # Inductor has its own message for that.
        return
    own = os.environ["TRITON_CACHE_DIR"]
    _SHARED.mkdir(exist_ok=True)
    os.environ["TRITON_CACHE_DIR"] = str(_SHARED)
    try:
        _ = driver.active.utils
    finally:
        os.environ["TRITON_CACHE_DIR"] = own
    # Inductor's compile workers look for it there. Another worker may be writing a `tmp.` file.
    shutil.copytree(_SHARED, own, ignore=shutil.ignore_patterns("tmp.*"), dirs_exist_ok=True)
