"""pytorch#175154: nearest upsampling is wrong at the sizes that its scale factor leaves
unchanged.
"""

import torch
from torch import nn

KIND = "shapes"
FLAGS = "--dynamic-shapes"


def build():
    return nn.Upsample(scale_factor=1.1)


def example_inputs(batch_size):
    return (torch.randn(batch_size, 3, 12, 12),)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(torch.randn(4, 3, side, side)) for side in (12, 9)]
