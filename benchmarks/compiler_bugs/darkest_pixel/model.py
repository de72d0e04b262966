"""pytorch#191499: the minimum of uint8 values is 0 when their count is no multiple of the
vector's.
"""

import torch
from torch import nn

KIND = "values"
FLAGS = ""


class BlackLevel(nn.Module):
    """Subtracts each scan line's darkest pixel."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(18, 4)

    def forward(self, x):
        return self.head((x - x.amin(-1, keepdim=True)) / 255)


def build():
    return BlackLevel()


def example_inputs(batch_size):
    return (torch.randint(256, (batch_size, 18), dtype=torch.uint8),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
