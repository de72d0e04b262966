"""pytorch#193279: under `torch.func.grad`, a custom function's own backward is ignored."""

import torch
from torch import nn

KIND = "gradient"
FLAGS = ""


class ClipSlope(torch.autograd.Function):
    """An exponential whose slope is capped at one."""

    @staticmethod
    def forward(x):
        return x.exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].clamp(max=1.0)


class Force(nn.Module):
    """The force is minus the gradient of an energy."""

    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.rand(16))

    def forward(self, x):
        return -self.stiffness * torch.func.grad(lambda at: ClipSlope.apply(at).sum())(x)


def build():
    return Force()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
