"""pytorch#195451: a new tensor that is also copied into a buffer comes back as that buffer."""

import torch
from torch import nn

KIND = "aliasing"
FLAGS = ""


class SlotMemory(nn.Module):
    """Writes a summary of the batch into its first slot, and returns a snapshot of them all."""

    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(16, 8)
        self.register_buffer("slots", torch.zeros(6, 8))

    def forward(self, x):
        summary = self.encode(x).mean(0, keepdim=True)
        slots = self.slots.slice_scatter(summary, dim=0, start=0, end=1)
        self.slots.copy_(slots)
        return slots


def build():
    return SlotMemory()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(*example_inputs(4)) for _ in range(2)]
