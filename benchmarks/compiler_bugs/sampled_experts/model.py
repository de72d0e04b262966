"""pytorch#197085: `random.sample` gives the same choice on every call."""

import random

import torch
from torch import nn

KIND = "state"
FLAGS = ""


class SampledExperts(nn.Module):
    """Asks two of its experts, picked at random."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(16, 4) for _ in range(6))

    def forward(self, x):
        first, second = random.sample(range(6), 2)
        return self.experts[first](x) + self.experts[second](x)


def build():
    return SampledExperts()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(*example_inputs(4)) for _ in range(4)]
