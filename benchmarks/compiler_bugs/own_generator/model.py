"""pytorch#196437: draws from a model's own `random.Random` start again from the traced state."""

import random

import torch
from torch import nn

KIND = "state"
FLAGS = ""


class Jitter(nn.Module):
    """Scales its output by a gain from a seeded generator."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 4)
        self.draws = random.Random(7)

    def forward(self, x):
        return self.layer(x) * self.draws.uniform(0.5, 1.5)


def build():
    return Jitter()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(*example_inputs(4)) for _ in range(5)]
