"""pytorch#193265: `cumsum` of a constant without dimensions fails to compile."""

import torch
from torch import nn

KIND = "error"
FLAGS = ""


class Scheduled(nn.Module):
    """Divides by the end of each stage. The durations may be a list, and here are one number."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 4)
        self.durations = 2.0

    def forward(self, x):
        ends = torch.tensor(self.durations).cumsum(0)
        return self.layer(x) / ends


def build():
    return Scheduled()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
