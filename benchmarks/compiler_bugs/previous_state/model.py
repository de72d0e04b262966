"""pytorch#198131: a copy of one buffer into another is made after the first was updated."""

import torch
from torch import nn

KIND = "mutation"
FLAGS = ""


class Integrator(nn.Module):
    """Moves its state, and keeps the last one so that a step can be taken back."""

    def __init__(self):
        super().__init__()
        self.force = nn.Linear(16, 8)
        self.register_buffer("now", torch.randn(3, 8))
        self.register_buffer("before", torch.zeros(3, 8))

    def forward(self, x):
        push = self.force(x)
        self.before[0:, :] = self.now[0:, :]
        self.now.add_(push.mean(0))
        return push.tanh()


def build():
    return Integrator()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    model = build()
    compiled(model)(*example_inputs(4))
    return model.before
