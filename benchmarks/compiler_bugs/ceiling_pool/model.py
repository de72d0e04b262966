"""pytorch#198119: average pooling's backward divides an overhanging window by the whole kernel."""

import torch
from torch import nn

KIND = "gradient"
FLAGS = "--training"


def build():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AvgPool2d(3, stride=2, ceil_mode=True))


def example_inputs(batch_size):
    return (torch.randn(batch_size, 3, 12, 12),)


def evidence(compiled):
    model = build()
    compiled(model)(*example_inputs(4)).square().mean().backward()
    return [parameter.grad for parameter in model.parameters()]
