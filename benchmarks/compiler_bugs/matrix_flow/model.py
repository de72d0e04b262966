"""pytorch#188222: `matrix_exp` of a convolution's output fails on a view that its layout
forbids.
"""

import torch
from torch import nn

KIND = "error"
FLAGS = ""


class Flow(nn.Module):
    """Treats each feature map as the generator of a linear flow."""

    def __init__(self):
        super().__init__()
        self.generator = nn.Conv2d(8, 12, 1)

    def forward(self, x):
        return torch.matrix_exp(self.generator(x.tanh()))


def build():
    return Flow()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 8, 6, 6),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
