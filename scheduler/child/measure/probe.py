"""A small fixed workload, whose time says how fast the machine is at this moment."""

from statistics import median
from time import monotonic_ns
from typing import Any

import torch

from ..devices import Device

_TURNS = 3


class SpeedProbe:
    """It has some of what each kind of model waits for: arithmetic, memory and the interpreter."""

    def __init__(self, device: Device) -> None:
        self._device = device
        like: dict[str, Any] = {"device": device.type, "dtype": torch.float32}
        self._square, self._product = (torch.full((192, 192), 0.5, **like) for _ in range(2))
        self._long, self._copy = (torch.ones(1 << 19, **like) for _ in range(2))
        self._small = torch.ones(8, **like)

    def time_ms(self) -> float:
        return median(self._once() for _ in range(_TURNS)) / 1e6

    def _once(self) -> int:
        started = monotonic_ns()
        for _ in range(2):
            torch.mm(self._square, self._square, out=self._product)
            torch.add(self._long, self._long, out=self._copy)
        for _ in range(100):
            self._small.abs().neg()
        self._device.synchronize()
        return monotonic_ns() - started
