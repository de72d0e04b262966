"""pytorch#197091: `ldexp` of a float16 mantissa and a float32 exponent gives float16, not
float32.
"""

import torch
from torch import nn

KIND = "dtype"
FLAGS = ""


class BlockFloat(nn.Module):
    """Stores features in half precision, with an exponent for each channel."""

    def __init__(self):
        super().__init__()
        self.mantissa = nn.Linear(16, 8)
        self.exponent = nn.Parameter(torch.arange(8.0) - 4)

    def forward(self, x):
        return torch.ldexp(self.mantissa(x).half(), self.exponent)


def build():
    return BlockFloat()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4)).dtype
