"""pytorch#198343: `lerp` with a weight of a half or more takes the layout of its second tensor."""

import torch
from torch import nn

KIND = "layout"
FLAGS = ""


class Blend(nn.Module):
    """Moves a map most of the way to a version refined along its columns."""

    def __init__(self):
        super().__init__()
        self.refine = nn.Linear(8, 8)

    def forward(self, x):
        return torch.lerp(x, self.refine(x.mT).mT, 0.8)


def build():
    return Blend()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 8, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4)).stride()
