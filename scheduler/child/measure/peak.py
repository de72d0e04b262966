"""The most that a device can do: its rate of arithmetic, and its memory."""

import torch

from ..devices import Device
from ..protocol import Arithmetic
from .timing import time_steps

_SIZES = (256, 512, 1024, 2048, 4096, 8192)
# A product that takes this long is large enough to keep the device busy.
_LONG_ENOUGH_MS = 8
_TRIES = 6


def measured_flops(arithmetic: Arithmetic, device: Device) -> float:
    """It changes torch's switch for TF32, so nothing is to be measured after it."""
    if device.type == "cuda":
        torch.backends.cuda.matmul.fp32_precision = "tf32" if arithmetic == "tf32" else "ieee"
    dtype = torch.float32 if arithmetic == "tf32" else getattr(torch, arithmetic)
    best = 0.0
    for size in _SIZES:
        left, right = torch.randn(2, size, size, device=device.type).to(dtype)
        quickest_ms = min(time_steps(lambda: left @ right, _TRIES, device).samples_ms)  # noqa: B023
        best = max(best, 2 * size**3 * 1000 / quickest_ms)
        if quickest_ms >= _LONG_ENOUGH_MS:
            break
    return best


def card_memory(device: Device) -> int | None:
    if device.type not in ("cuda", "xpu"):
        return None
    return int(getattr(torch, device.type).get_device_properties(0).total_memory)
