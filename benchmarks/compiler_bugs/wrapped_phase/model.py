"""pytorch#198057: the vectorised remainder of floats is wrong where the quotient is large."""

import torch
from torch import nn

KIND = "values"
FLAGS = ""


class TimeOfPeriod(nn.Module):
    """Reads Unix times as their phase within the hour."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        return self.head(x % 3600.0 / 3600.0)


def build():
    return TimeOfPeriod()


def example_inputs(batch_size):
    return (1.7e9 + 1e7 * torch.rand(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
