"""What the accuracy check saves of a model that is whole on each rank, and of one that is spread.

Every call begins from the same buffers, since DDP would otherwise hand out the first rank's.
"""

from collections.abc import Iterator
from typing import Any

import torch

from ..model.loaded_model import LoadedModel
from ..model.model_state import ModelState
from ..model.other_inputs import Vary
from ..state.snapshot import Snapshot


def without_wrapper(module: torch.nn.Module) -> torch.nn.Module:
    """Its parameters then have the names that they had before DDP."""
    is_wrapper = isinstance(module, torch.nn.parallel.DistributedDataParallel)
    return module.get_submodule("module") if is_wrapper else module


def plain_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    named = without_wrapper(module).named_buffers()
    return {name: one for name, one in named if type(one) is torch.Tensor}


class WholeState(ModelState):
    def begin_run(self, in_float64: bool = False) -> None:
        self._buffers = Snapshot(())
        super().begin_run(in_float64)
        self._buffers = Snapshot([*plain_buffers(self.loaded.module).values()])

    def begin_call(self, vary: Vary | None = None) -> None:
        self._buffers.restore()
        super().begin_call(vary)


class SpreadState(WholeState):
    """It leaves attributes alone, since the wrappers keep their own state among them."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._inner = without_wrapper(loaded.module)
        self._untrained: list[tuple[torch.Tensor, torch.Tensor]] = []
        super().__init__(loaded, with_attributes=False)

    def named(self) -> Iterator[tuple[str, Any]]:
        yield from super().named()
        yield from ((f"parameter {name}", one) for name, one in self._inner.named_parameters())

    def untouched(self, tensor: torch.Tensor) -> torch.Tensor | str | None:
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return "as it was" if is_parameter else super().untouched(tensor)

    @torch.no_grad()
    def begin_call(self, vary: Vary | None = None) -> None:
        while self._untrained:
            torch.Tensor.copy_(*self._untrained.pop())
        for parameter in self._inner.parameters():
            parameter.grad = None
            if vary and vary.weights and self.loaded.spec.training and parameter.requires_grad:
                self._untrained.append((parameter, parameter.detach().clone()))
                parameter.copy_(vary.weights(parameter))
        super().begin_call(vary)

    def _in_module(self) -> Iterator[tuple[str, Any]]:
        return ((f".{name}", one) for name, one in plain_buffers(self._inner).items())
