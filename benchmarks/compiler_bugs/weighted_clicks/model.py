"""pytorch#197098: binary cross entropy takes the type of its weights, not of its input."""

import torch
from torch import nn
from torch.nn import functional

KIND = "dtype"
FLAGS = ""


class ClickLoss(nn.Module):
    """A bfloat16 loss with a float32 weight for each position."""

    def __init__(self):
        super().__init__()
        self.score = nn.Linear(16, 8)
        self.register_buffer("importance", torch.rand(8) + 0.5)

    def forward(self, x, clicked):
        chance = self.score(x).sigmoid().bfloat16()
        return functional.binary_cross_entropy(chance, clicked.bfloat16(), self.importance)


def build():
    return ClickLoss()


def example_inputs(batch_size):
    return torch.randn(batch_size, 16), torch.rand(batch_size, 8) < 0.3


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4)).dtype
