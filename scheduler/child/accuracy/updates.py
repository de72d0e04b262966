"""Lets the check follow an optimizer through several steps.

Adam turns the rounding in a gradient that is nearly zero into a whole step, so two correct runs
soon part. Each run's gradients are therefore recorded, to be compared, and its optimizer is then
given eager's. The weights and the optimizer's state must then agree closely.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..model.optimizers import Optimizers, trained_by
from ..state.spill import fill, kept_copy

# For each update of one step, the gradients of its parameters, by their ids.
Gradients = list[dict[int, torch.Tensor]]


class Updates:
    def __init__(self, optimizers: Optimizers) -> None:
        self.own: Gradients = []
        self._given: Gradients = []
        before = torch.compiler.disable(self._before)
        for one in optimizers.each:
            vars(one)["step"] = partial(_step, partial(before, one), one.step)

    def begin_call(self, given: Gradients) -> None:
        self.own, self._given = [], given

    def _before(self, optimizer: torch.optim.Optimizer) -> None:
        gradients = {id(one): one.grad for one in trained_by(optimizer) if one.grad is not None}
        given = self._given[len(self.own)] if len(self.own) < len(self._given) else {}
        self.own.append({key: kept_copy(one.to_dense()) for key, one in gradients.items()})
        for key in gradients.keys() & given.keys():
            if gradients[key].layout == torch.strided:
                fill(gradients[key].detach(), given[key])


def _step(before: Callable[[], None], step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    before()
    return step(*args, **kwargs)
