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
from ..state.tensors import map_tensors, tensors_in
from .inference import Inference


class Operator(Inference):
    """Its calls are timed in loops, since one alone is too short for the clock."""

    _calls = 0

    def time(self, side: Side, steps: int, device: Device) -> Block:
        call = self.step(side)
        self._calls = self._calls or calls_per_loop(call, device)
        return time_loops([call] * self._calls, steps, device)

    def note_output(self, output: object) -> None:
        pass


class Forward(Operator):
    def time(self, side: Side, steps: int, device: Device) -> Block:
        """If it writes in place, each call of a loop has inputs of its own, which are put back."""
        if not self._changes_inputs:
            return super().time(side, steps, device)
        self._calls = self._calls or calls_per_loop(self.step(side), device, self._put_back)
        given, forward = (self.loaded.args, self.loaded.kwargs), self.forward(side)
        copies = [map_tensors(_in_its_layout, given) for _ in range(self._calls)]
        calls: list[Step] = [partial(forward, *args, **kwargs) for args, kwargs in copies]
        with self.loaded.autocast():
            return time_loops(calls, steps, device, Snapshot(copies).restore)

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

    def _take_snapshot(self) -> Snapshot:
        """Putting an input back would spoil the one graph that every backward pass goes through."""
        return Snapshot(())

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


def _in_its_layout(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_quantized or 0 in tensor.stride():
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
