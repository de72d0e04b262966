"""Newer releases of torch have no TorchScript."""

import pytest
import torch

HAS_TORCHSCRIPT = hasattr(torch.jit, "script")
needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this torch has no TorchScript")
JIT = pytest.param("jit", marks=needs_torchscript)
