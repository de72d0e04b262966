"""One operator's call, forward or backward."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..devices import Device
from ..errors import CaseFailure
from ..measure.flops import FlopCounter
from ..measure.timing import Step, calls_per_loop, time_loops
from ..model.loaded_model import LoadedModel
from ..protocol import Block, Side
from ..state.snapshot import Snapshot
from ..state.tensors import tensors_in
from .inference import Inference


class Operator(Inference):
    """Its calls are timed in loops, so one that writes in place goes on from its own result."""

    _calls = 0

    def time(self, side: Side, steps: int, device: Device) -> Block:
        call = self.step(side)
        self._calls = self._calls or calls_per_loop(call, device)
        return time_loops(call, self._calls, steps, device)

    def note_output(self, output: object) -> None:
        pass

    def _take_snapshot(self) -> Snapshot:
        return Snapshot(())


class Forward(Operator):
    def forward(self, side: Side) -> Callable[..., Any]:
        forward, module = super().forward(side), self.loaded.module
        # Calling a module costs as much as a small operator does.
        return module.forward if forward is module else forward


class Backward(Operator):
    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__(loaded)
        self._steps: dict[Side, Step] = {}
        self._leaves = [t for t in (*loaded.inputs, *loaded.module.parameters()) if t.requires_grad]
        if not self._leaves:
            raise CaseFailure("no input needs a gradient, so there is no backward pass")
        if config := sys.modules.get("torch._functorch.config"):
            # A compiled backward would otherwise overwrite what it needs for the next call.
            config.donated_buffer = False  # type: ignore[attr-defined]

    def _flops(self, counted: FlopCounter) -> int | None:
        """Only the forward pass was observed, so a backward pass has no count."""
        step = self.step("eager")
        backward = FlopCounter()
        with backward:
            step()
        return backward.flops

    def step(self, side: Side) -> Step:
        if side not in self._steps:
            outputs = [t for t in tensors_in(self._run(self.forward(side))) if t.requires_grad]
            incoming = [torch.ones_like(output) for output in outputs]
            self._steps[side] = partial(
                torch.autograd.grad, outputs, self._leaves, incoming, retain_graph=True
            )
        return self._steps[side]
