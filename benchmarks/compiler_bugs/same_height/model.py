"""pytorch#198201: nearest upsampling resamples an axis whose size does not change."""

import torch
from torch import nn

KIND = "values"
FLAGS = ""


def build():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Upsample(scale_factor=(1.2, 2.0)))


def example_inputs(batch_size):
    return (torch.randn(batch_size, 3, 6, 12),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
