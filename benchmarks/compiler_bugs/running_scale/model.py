"""pytorch#197039: the backward pass recomputes a value from a buffer that has since been
updated.
"""

import torch
from torch import nn

KIND = "gradient"
FLAGS = "--training"


class RunningScale(nn.Module):
    """Normalises by the running power, and then updates it."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 8)
        self.register_buffer("power", torch.ones(8))

    def forward(self, x):
        h = self.layer(x)
        scaled = h * (self.power + 1e-3).rsqrt()
        self.power.lerp_(h.detach().square().mean(0), 0.1)
        return scaled


def build():
    return RunningScale()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


def evidence(compiled):
    model = build()
    compiled(model)(*example_inputs(4)).square().mean().backward()
    return [parameter.grad for parameter in model.parameters()]
