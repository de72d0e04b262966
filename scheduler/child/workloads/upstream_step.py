"""Upstream's training step, as a module, since its method compiles all of it."""

from typing import Any

import torch

from .. import private
from ..model.loaded_model import LoadedModel, default_loss


class UpstreamStep(torch.nn.Module):
    def __init__(self, loaded: LoadedModel, optimizer: torch.optim.Optimizer | None) -> None:
        super().__init__()
        self.model, self._autocast = loaded.module, loaded.autocast
        self._loss: Any = (
            private.UPSTREAMS_LOSS.get() if loaded.loss is default_loss else loaded.loss
        )
        self._update: Any = optimizer.step if optimizer else None
        if isinstance(optimizer, torch.optim.SGD):
            self._update = torch.compiler.disable(self._update)

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        args, kwargs = _copies(args, kwargs)
        with self._autocast():
            loss: torch.Tensor = self._loss(self.model(*args, **kwargs))
        loss.backward()
        if self._update:
            self._update()
        return loss


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _copies(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    clone_input = private.UPSTREAMS_COPY.get()

    def copy(value: Any) -> Any:
        return clone_input(value) if isinstance(value, torch.Tensor) else value

    return tuple(map(copy, args)), {name: copy(value) for name, value in kwargs.items()}
