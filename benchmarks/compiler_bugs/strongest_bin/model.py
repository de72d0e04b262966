"""pytorch#193492: `argmax` after pooling a transposed tensor counts in memory's order."""

import torch
from torch import nn
from torch.nn import functional

KIND = "values"
FLAGS = ""


class Strongest(nn.Module):
    """Pools each channel to two bins, and finds the strongest of all."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(()))

    def forward(self, x):
        pooled = functional.adaptive_avg_pool1d(x.transpose(0, 1), 2)
        return pooled * self.gain, pooled.argmax()


def build():
    return Strongest()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 6, 5),)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(*example_inputs(4)) for _ in range(4)]
