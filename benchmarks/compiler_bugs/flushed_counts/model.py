"""pytorch#198096: a scatter's result is built inside a buffer, and is lost when that is cleared."""

import torch
from torch import nn

KIND = "mutation"
FLAGS = ""


class Flush(nn.Module):
    """Completes the pending block with one more row, hands it over and starts afresh."""

    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(16, 8)
        self.register_buffer("pending", torch.randn(6, 8))

    def forward(self, x):
        newest = self.encode(x).mean(0, keepdim=True)
        block = self.pending.slice_scatter(newest, dim=0, start=5, end=6)
        self.pending.zero_()
        return block


def build():
    return Flush()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
