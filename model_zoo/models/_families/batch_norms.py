"""Running statistics for seeded weights."""

import torch
from torch import nn


def calibrated(module: nn.Module, *inputs: torch.Tensor) -> nn.Module:
    """Gives each batch norm the statistics of one batch, as training would have.

    With the initial mean 0 and variance 1 nothing is normalised in inference, so a deep network's
    activations overflow float16 or fade to nothing.
    """
    momenta = {m: m.momentum for m in module.modules() if isinstance(m, nn.BatchNorm2d)}
    if momenta:
        for norm in momenta:
            norm.momentum = 1.0
        with torch.no_grad():
            module.train()(*inputs)
        for norm, momentum in momenta.items():
            norm.momentum = momentum
    return module
