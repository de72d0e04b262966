"""pytorch#197829: the clone in a shift by one row is dropped, so one row is smeared over the
rest.
"""

import torch
from torch import nn

KIND = "mutation"
FLAGS = ""


class DelayLine(nn.Module):
    """Moves a line of registers one place along, and adds the last to its features."""

    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(16, 8)
        self.register_buffer("past", torch.randn(6, 8))

    def forward(self, x):
        self.past[1:] = self.past[:-1].clone()
        return self.encode(x) + self.past[-1]


def build():
    return DelayLine()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(*example_inputs(4)) for _ in range(2)]
