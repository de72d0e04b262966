"""pytorch#194976: once a Python float has become dynamic, `clamp` goes on using an old value of
it.
"""

import torch
from torch import nn

KIND = "state"
FLAGS = ""


class AnnealedClip(nn.Module):
    """Clips its features to a range that narrows with every call."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 8)
        self.limit = 1.0

    def forward(self, x):
        self.limit *= 0.9
        return self.layer(x).clamp(-self.limit, self.limit) / self.limit


def build():
    return AnnealedClip()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(*example_inputs(4)) for _ in range(5)]
